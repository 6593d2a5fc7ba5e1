"""Points an embedded store at its artifacts again after their folder was moved or copied. MLflow stores full paths."""

import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote

from runner.tracking.target import ARTIFACTS, Target

BUSY_TIMEOUT = 60
# Table, column and which rows.
PATH_COLUMNS = (
    ("experiments", "artifact_location", "1"),
    ("runs", "artifact_uri", "1"),
    ("trace_tags", "value", "key = 'mlflow.artifactLocation'"),
)


def relocate_artifacts(target: Target) -> None:
    if not (target.database and target.artifacts and target.database.is_file() and target.artifacts.is_dir()):
        return
    # Whatever else is wrong with the store is reported by what uses it next.
    with suppress(sqlite3.Error, OSError), closing(sqlite3.connect(target.database, timeout=BUSY_TIMEOUT)) as store:
        _rewrite_paths(store, target.artifacts)


def _rewrite_paths(store: sqlite3.Connection, artifacts: Path) -> None:
    query = "select distinct artifact_location from experiments where artifact_location like ?"
    query += " and artifact_location != ?"
    for (old,) in store.execute(query, [f"file:///%{ARTIFACTS}", artifacts.as_uri()]).fetchall():
        under = "substr({0} || '/', 1, length(:old) + 1) = :old || '/'"
        names = {"old": old, "new": artifacts.as_uri()}
        found = store.execute(f"select run_uuid from runs where {under.format('artifact_uri')}", names)
        runs = [run for (run,) in found]
        # Otherwise it is someone's own place for artifacts, and has not moved.
        if not any((artifacts / run).is_dir() for run in runs):
            continue
        for run in runs:  # format 1 went on writing to the old place
            old_folder = Path(unquote(old.removeprefix("file://")), run)
            if old_folder.is_dir() and not (artifacts / run).exists():
                shutil.copytree(old_folder, artifacts / run)
        with store:
            for table, column, rows in PATH_COLUMNS:
                change = f"update {table} set {column} = :new || substr({column}, length(:old) + 1)"
                store.execute(f"{change} where {rows} and {under.format(column)}", names)
