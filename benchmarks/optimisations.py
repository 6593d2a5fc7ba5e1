"""The code that exists only for speed, each piece with an edit that takes it out and the work that it should help."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import Invalid
from runner.project_dir import SHIPPED


@dataclass(frozen=True)
class Optimisation:
    workload: str
    file: str
    code: str
    without: str


OPTIMISATIONS = {
    "prewarmed runtime": Optimisation("one run", "harness/prewarm.py", "pool.prewarm(", "id("),
    "staggered turns": Optimisation("sweep", "harness/runtime.py", "TURNS_STARTING = 4", "TURNS_STARTING = 10**6"),
    "preloaded SciPy": Optimisation("sweep", "launch/sweep.py", '"scipy.special"', '"os"'),
    "one composition": Optimisation("sweep", "config/compose.py", "may_fill = varied and", "may_fill = False and"),
    "direct SQLite writes": Optimisation("sweep", "tracking/upload.py", "if target.database and (", "if False and ("),
    "reused workspace files": Optimisation("folder", "workspaces/separate.py", "REUSE = 10", "REUSE = 10**9"),
}


def copy_without(optimisation: Optimisation | None, folder: Path) -> Path:
    """Copy the product into a folder, less this optimisation. Returns the entry for PYTHONPATH."""
    shutil.copytree(SHIPPED / "src", folder / "src")
    for name in ("conf", "pipelines", ".dsh"):
        (folder / name).symlink_to(SHIPPED / name)
    if optimisation:
        path = folder / "src/runner" / optimisation.file
        if path.read_text().count(optimisation.code) != 1:
            raise Invalid(f"{optimisation.file} does not hold {optimisation.code!r} once. Update OPTIMISATIONS.")
        path.write_text(path.read_text().replace(optimisation.code, optimisation.without))
    return folder / "src"
