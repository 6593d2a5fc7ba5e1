"""Hydra's own flags, such as --cfg and --info, for the config that a run would have."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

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


def run_hydra(config: Config, flags: Mapping[str, str], parser: ArgumentParser) -> None:
    """Have Hydra print what a flag asks for. Its own command line, in `hydra.main`, fails on Python 3.14."""
    # In Hydra's strict grammar. Specs, not Hydra, say which keys exist.
    overrides = config.for_hydra + [
        each.for_hydra() if each.text is None else f"++{each.key}={quote(escape(each.value))}"
        for each in config.overrides
        if not config.composer.is_for_hydra(each)
    ]
    project = config.composer.project
    try:
        with source.project_search_path(project), hydra.initialize(None, job_name="dsh-runner", version_base="1.3"):
            instance = GlobalHydra.instance().hydra
            assert instance
            if "--hydra-help" in flags:
                instance.hydra_help(PRIMARY, parser, Namespace(overrides=overrides))
            elif "--info" in flags:
                instance.show_info(flags["--info"], PRIMARY, overrides)
            else:
                instance.show_cfg(PRIMARY, overrides, flags["--cfg"], flags.get("--package"), "--resolve" in flags)
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(str(error)) from error
