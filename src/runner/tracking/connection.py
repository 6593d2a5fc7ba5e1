"""Opens an MLflow store, creating an embedded one safely."""

from functools import cache
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from runner.store.files import locked, replacing
from runner.tracking.target import Target


@cache
def connect(uri: str) -> MlflowClient:
    database = Target(uri).database
    if database and not database.exists():
        _create(database)
    return MlflowClient(uri)


def _create(database: Path) -> None:
    """Processes that set up one SQLite store together corrupt it, so one builds it under another name."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    artifacts = artifact_root(database)
    artifacts.mkdir(parents=True, exist_ok=True)
    with locked(artifacts / ".lock"):
        if not database.exists():
            with replacing(database) as temporary:
                SqlAlchemyStore(f"sqlite:///{temporary}", artifacts.as_uri()).engine.dispose()


def artifact_root(database: Path) -> Path:
    return database.with_name("mlartifacts")


@cache
def experiment_id(uri: str, name: str) -> str:
    client, database = connect(uri), Target(uri).database
    if (experiment := client.get_experiment_by_name(name)) is None:
        try:
            return str(client.create_experiment(name, artifact_root(database).as_uri() if database else None))
        except MlflowException:  # another command was quicker
            if (experiment := client.get_experiment_by_name(name)) is None:
                raise
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)
