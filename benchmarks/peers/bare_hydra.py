"""The least that a Hydra app can be. It does without `hydra.main`, which fails on Python 3.14."""

import hydra

with hydra.initialize(version_base=None):
    print(hydra.compose())
