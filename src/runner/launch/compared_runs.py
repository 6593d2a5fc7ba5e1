"""Finds what a comparison names: runs of the project, runs in MLflow, and saved baselines."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from runner.comparison.arms import Arm
from runner.comparison.baseline_file import SUFFIX, read_arms
from runner.comparison.grouping import arms_of
from runner.project_dir import ProjectDir
from runner.store.folder import RunFolder
from runner.store.index import find
from runner.tracking.queries import MLFLOW_ID, fetch_runs
from runner.tracking.target import Target


def find_arms(project: ProjectDir, names: Sequence[str], overrides: Sequence[str] = ()) -> list[Arm]:
    """`overrides` may say where MLflow is."""

    def chosen(name: str) -> RunFolder | list[Arm]:
        if name.lower().endswith(SUFFIX):
            return read_arms(project.locate(name), name)
        if MLFLOW_ID.fullmatch(name):
            from runner.config.compose import Composer  # Hydra is slow to import

            target = Target.of(project, Composer(project).compose(overrides).settings().mlflow)
            return fetch_runs(project, target, name, Path(downloads))
        return find(project, name)

    with TemporaryDirectory() as downloads:
        arms = arms_of([chosen(name) for name in names or ["last"]])
        for arm in (arm for arm in arms if not arm.saved):
            _ = arm.setup, arm.runs[0].spec  # while the files are there
    return arms
