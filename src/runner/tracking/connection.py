"""Opens an MLflow store, creating an embedded one safely."""

from functools import cache
from pathlib import Path

from mlflow import MlflowClient

from runner.store.files import locked, replacing
from runner.tracking.target import Target


@cache
def connect(uri: str) -> MlflowClient:
    target = Target(uri)
    if target.database and target.artifacts and not target.database.exists():
        _create(target.database, target.artifacts)
    return MlflowClient(uri)


def _create(database: Path, artifacts: Path) -> None:
    """Create a SQLite store under a lock and a temporary name. Processes that set one up together corrupt it."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    artifacts.mkdir(parents=True, exist_ok=True)
    with locked(artifacts / ".lock"):
        if not database.exists():
            with replacing(database) as temporary:
                SqlAlchemyStore(f"sqlite:///{temporary}", artifacts.as_uri()).engine.dispose()
