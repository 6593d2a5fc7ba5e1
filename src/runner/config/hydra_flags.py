"""Hydra's own flags, such as --cfg and --info, for the config that a run would have."""

import sys
from collections.abc import Sequence

import hydra
from omegaconf import OmegaConf

from runner.config import source
from runner.config.compose import PRIMARY, Config
from runner.config.inputs import set_inputs
from runner.config.interpolation import escape
from runner.config.overrides import quote
from runner.errors import UserError


def job_yaml(config: Config, package: str | None, *, resolve: bool) -> str:
    """Return what `--cfg job` prints: the tree that a run is built from."""
    if isinstance(config.tree.get("pipeline"), dict):
        set_inputs(config)
    node = config.get() if resolve else config.tree
    for key in package.split(".") if package and package != "_global_" else ():
        if not isinstance(node, dict) or key not in node:
            raise UserError(f"--package: the config has no such place as {package}.")
        node = node[key]
    text = OmegaConf.to_yaml(node) if isinstance(node, dict | list) else f"{node}\n"
    return f"# @package {package}\n{text}" if package and isinstance(node, dict) else text


def run_hydra(config: Config, flags: Sequence[str]) -> None:
    # In Hydra's strict grammar. Specs, not Hydra, say which keys exist.
    values = [
        each.for_hydra() if each.text is None else f"++{each.key}={quote(escape(each.value))}"
        for each in config.overrides
        if not config.composer.is_for_hydra(each)
    ]
    before, sys.argv = sys.argv, ["dsh-runner", *config.for_hydra, *values, *flags]
    try:
        with source.project_search_path(config.composer.project):
            hydra.main(None, PRIMARY, version_base="1.3")(lambda _: None)()
    finally:
        sys.argv = before
