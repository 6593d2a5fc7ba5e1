"""The least that a Hydra app can be."""

import hydra


@hydra.main(version_base=None)
def main(config) -> None:
    print(config)


main()
