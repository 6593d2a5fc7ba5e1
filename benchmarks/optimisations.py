"""The code that exists only for speed, each piece with an edit that takes it out and the work that it should help."""

import shutil
from pathlib import Path

from benchmarks.measure import Invalid
from runner.project_dir import SHIPPED

# A file in src/runner, code that it holds once, and what takes the place of that code.
Edit = tuple[str, str, str]
# Workload -> optimisation -> the edits that take it out.
OPTIMISATIONS: dict[str, dict[str, list[Edit]]] = {
    "one run": {
        "the prewarmed runtime": [("harness/prewarm.py", "pool.prewarm(", "id(")],
        "the start-up settings": [
            ("harness/runtime.py", '"" if own else str(compiled)', '""'),
            ("cli/main.py", "gc.set_threshold(50_000)", "pass"),
            ("cli/main.py", "gc.freeze()", "pass"),
            ("cli/main.py", 'os.environ.setdefault("PYDANTIC_', 'slice("PYDANTIC_'),
        ],
    },
    "sweep": {
        "staggered turns": [("harness/runtime.py", "MAX_STARTING_TURNS = 4", "MAX_STARTING_TURNS = 10**6")],
        "the early load of the comparison": [("launch/sweep.py", "SECONDS = 0.4", "SECONDS = 10**6")],
        "shared compositions": [("config/compose.py", "may_fill = varied and", "may_fill = False and")],
        "direct SQLite writes": [("tracking/upload.py", "if target.database and (", "if False and (")],
    },
    "large graph": {"reused workspace files": [("workspaces/pool.py", "REUSE = 10", "REUSE = 10**9")]},
}


def copy_without(edits: list[Edit], folder: Path) -> Path:
    """Copy the product into a folder, with these edits. Returns the entry for PYTHONPATH."""
    shutil.copytree(SHIPPED / "src", folder / "src")
    for name in ("conf", "pipelines", ".dsh"):
        (folder / name).symlink_to(SHIPPED / name)
    for file, code, replacement in edits:
        path = folder / "src/runner" / file
        if path.read_text().count(code) != 1:
            raise Invalid(f"{file} does not hold {code!r} once. Update OPTIMISATIONS.")
        path.write_text(path.read_text().replace(code, replacement))
    return folder / "src"
