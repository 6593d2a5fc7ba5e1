import os
import re
from unittest.mock import patch

import pytest
from hypothesis import settings
from support import ModelServer, UserProject

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No test may reach a real service with the developer's own keys. The opt-in live tests read them from here.
HOST_VARIABLES = dict(os.environ)
for name in HOST_VARIABLES:
    if re.search(r"_API_KEY$|^DEEPSEEK_|^MLFLOW_|^DSH_|_PROXY$", name, re.IGNORECASE):
        del os.environ[name]
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")


def pytest_collection_modifyitems(config, items):
    """Ray's tests need their namespace and the real model's need its set-up, so they run only when `-m` names them."""
    for marker in ("ray", "real"):
        if marker not in config.option.markexpr:
            config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


@pytest.fixture(autouse=True)
def own_variables():
    """MLflow and `.env` files set variables, which must not reach the next test's commands."""
    with patch.dict(os.environ):
        for name in ("DEEPSEEK_API_KEY", "DEEPSEEK_BASE_URL"):  # a module's fixture may have opened a project
            os.environ.pop(name, None)
        yield


@pytest.fixture
def host_variables():
    return HOST_VARIABLES


@pytest.fixture
def project(tmp_path):
    """An empty project with MLflow off, which saves most tests its start-up."""
    user = UserProject(tmp_path / "project")
    user.write("conf/config.yaml", {"mlflow": {"enabled": False}})
    return user


@pytest.fixture
def model(project):
    """A loopback server in DeepSeek's place, set up in the project's .env."""
    server = ModelServer()
    project.write(".env", f"DEEPSEEK_API_KEY={server.key}\nDEEPSEEK_BASE_URL={server.url}\n")
    yield server
    server.close()
