"""Hands the command to Hydra itself, for its own flags such as --cfg and --info."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import hydra
from omegaconf import DictConfig

from runner.config import source
from runner.config.compose import PRIMARY, Composer
from runner.config.interpolation import escape
from runner.config.overrides import Override, quote


def hydra_argument(composer: Composer, argument: str) -> str:
    """An override in Hydra's strict grammar. Specs, not Hydra, say which keys exist."""
    override = Override.parse(argument)
    if composer.is_for_hydra(override) or override.text is None:
        return override.for_hydra()
    return f"++{override.key}={quote(escape(override.value))}"


def run_hydra(composer: Composer, arguments: Sequence[str], task: Callable[[DictConfig], Any]) -> None:
    before, sys.argv = sys.argv, ["dsh-runner", *arguments]
    try:
        with source.searching(composer.project):
            hydra.main(None, PRIMARY, version_base="1.3")(task)()
    finally:
        sys.argv = before
