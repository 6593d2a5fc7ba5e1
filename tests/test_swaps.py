"""A sweep's arms are composed without Hydra where that is safe. They must be what Hydra would have made."""

from itertools import product

import pytest

from runner.config.compose import Composer
from runner.project import Project

FILES = {
    "nothing": {},
    "an overlay": {"conf/config.yaml": "model: {temperature: 0.2}\npersona: {prompt: Mine}"},
    "an included overlay": {"conf/config.yaml": "defaults: [more]", "conf/more.yaml": "model: {max_tokens: 9}"},
    "a default": {"conf/config.yaml": "persona: executive"},
    "a group that is put elsewhere": {
        "conf/config.yaml": "defaults:\n  - /extra@model: cool",
        "conf/extra/cool.yaml": "temperature: 0",
    },
    "a global option": {
        "conf/persona/critic.yaml": "# @package _global_\npersona: {prompt: Hi}\nmodel: {max_tokens: 9}"
    },
    "an option with defaults": {"conf/persona/critic.yaml": "defaults: [analyst]"},
}


@pytest.mark.parametrize("files", FILES.values(), ids=FILES)
def test_each_arm_is_what_hydra_composes_alone(project, files):
    for name, text in files.items():
        project.write(name, text)
    opened = Project.open(project.root)
    shared = Composer(opened)
    for persona, model in product(["analyst", "critic"], ["glm", "openai"]):
        arguments = [f"persona={persona}", f"model={model}"]
        alone = Composer(opened)
        alone._is_plain = lambda _: False
        arm, expected = shared.compose(arguments), alone.compose(arguments)
        assert (arm.tree, arm.choices) == (expected.tree, expected.choices)
