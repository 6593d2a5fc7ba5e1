"""Gives a project a long past, made of copies of its one real run."""

import os
import shutil
import sqlite3
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

RUNS_A_DAY = 100
# MLflow's tables that have one of these columns hold runs and traces. The contents of spans are not copied.
ID_COLUMNS = ("run_uuid", "request_id")


def add_past_runs(project: Path, count: int) -> None:
    [run] = project.glob("outputs/[0-9]*/*/")
    for number in range(count):
        run_id = f"000000-{number:09x}"
        copy = project / "outputs" / str(date.today() - timedelta(number // RUNS_A_DAY)) / run_id
        shutil.copytree(run, copy, copy_function=os.link, ignore=shutil.ignore_patterns("run.json"))
        (copy / "run.json").write_text((run / "run.json").read_text().replace(run.name, run_id))
        shutil.copytree(project / "sessions" / run.name, project / "sessions" / run_id, copy_function=os.link)
    with closing(sqlite3.connect(project / "mlflow.db")) as store, store:
        store.execute("create temp table copies (number)")
        store.executemany("insert into copies values (?)", ([number] for number in range(count)))
        for [table] in store.execute("select name from sqlite_master where type = 'table'").fetchall():
            columns = [row[1] for row in store.execute(f"pragma table_info({table})")]
            if set(columns) & set(ID_COLUMNS):
                values = (f"printf('%08x', number) || substr({c}, 9)" if c in ID_COLUMNS else f'"{c}"' for c in columns)
                store.execute(f"insert into {table} select {', '.join(values)} from {table}, copies")
