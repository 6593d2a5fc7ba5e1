"""A DataFrame as an input. It is stored as a file, so that `resume` can build the same run again."""

import csv
import io
import json
import re
from typing import Any

from runner.frames import frame_rows
from runner.graph.references import templates_in
from runner.graph.templates import as_text
from runner.project_dir import ProjectDir
from runner.spec.base import digest
from runner.store.files import write_atomically
from runner.tables import read_rows

_STORED = re.compile(r"outputs/\.store/tables/[0-9a-f]{16}\.json")
_PATH_KEYS = re.compile(r"(^|\.)(files\..*|for_each\.file|context(\.file)?)$")


def store_frame(project: ProjectDir, frame: Any) -> str:
    """Return the path that stands for it in an override."""
    rows = frame_rows(frame)
    path = f"outputs/.store/tables/{digest([list(rows[0]), rows])[:16]}.json"
    write_atomically(project.root / path, json.dumps(rows, ensure_ascii=False))
    return path


def is_stored_frame(value: Any) -> bool:
    return isinstance(value, str) and bool(_STORED.fullmatch(value))


def as_used(project: ProjectDir, pipeline: dict[str, Any], name: str, path: str) -> Any:
    """Return a stored frame as the pipeline uses this input: as a dataset's path, as a CSV file's, or as rows."""
    mention = re.compile(rf"""inputs(\.|\[['"]){re.escape(name)}(?![\w-])""")
    keys = [key for key, text in templates_in(pipeline, "") if _PATH_KEYS.search(key) and mention.search(text)]
    keys = [key for key in keys if not key.endswith(".text")]
    if keys and all(key.endswith("for_each.file") for key in keys):
        return path
    rows = read_rows(project.root / path, path)
    if not keys:
        return rows
    writer = csv.writer(text := io.StringIO())
    writer.writerows([rows[0], *(["" if each is None else as_text(each) for each in row.values()] for row in rows)])
    write_atomically(project.root / (path := f"{path.removesuffix('.json')}.csv"), text.getvalue())
    return path
