"""The knowledge bases that a config knows."""

from runner.config.compose import Config
from runner.errors import UserError


def base_names(config: Config) -> list[str]:
    """Those with a file, and those that are written into the tree."""
    in_tree = config.tree.get("knowledge", {})
    if not isinstance(in_tree, dict) or "knowledge" in config.choices:
        raise UserError(
            "knowledge=NAME chooses no base. Write @NAME in a question, or list it in conf/project/NAME.yaml."
        )
    return sorted({*config.composer.options("knowledge"), *in_tree})
