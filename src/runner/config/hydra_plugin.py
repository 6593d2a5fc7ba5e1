"""What Hydra's launchers and sweepers need in order to be set up outside `hydra.main`."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

import hydra
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from runner.config import source
from runner.config.compose import Config
from runner.errors import UserError


@contextmanager
def plugin_context(config: Config, key: str) -> Iterator[tuple[DictConfig, HydraContext]]:
    """Yield a copy of the whole config, and Hydra's context for it. Errors name `key`."""
    full_config = OmegaConf.create({**config.tree, "hydra": config.hydra})
    # Hydra logs to stdout, which is for the result.
    full_config.hydra.hydra_logging = {"version": 1, "root": None}
    try:
        with (
            source.project_search_path(config.composer.project),
            hydra.initialize(None, "dsh-runner", version_base="1.3"),
        ):
            yield full_config, HydraContext(GlobalHydra.instance().config_loader(), Callbacks(full_config))
    except (HydraException, ImportError, RuntimeError, ValueError) as error:
        raise UserError(f"{key}: {error}") from error


def run_in_daemon_thread[T](work: Callable[[], T]) -> Future[T]:
    """Run `work` in a daemon thread. Plugins block and cannot be cancelled, and the process must be free to end."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
