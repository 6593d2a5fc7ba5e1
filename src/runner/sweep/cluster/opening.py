"""The way in, which imports Ray only for a command that has runs for it."""

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from runner.engine.services import Services
from runner.errors import UserError

if TYPE_CHECKING:
    from runner.sweep.cluster.dispatch import Cluster

# Ray reads these when it is imported.
RAY_SETTINGS = {
    # Under `uv run`, Ray would copy the whole project into its control store, and .env with it.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # SIGTERM is ours to handle, and no crash.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def open_cluster(services: Services) -> "Cluster":
    if not find_spec("ray"):
        raise UserError("executor=ray needs Ray on every machine. Install it with: pip install 'dsh-runner[ray]'")
    os.environ.update(RAY_SETTINGS)
    from runner.sweep.cluster.dispatch import Cluster

    return Cluster(services)
