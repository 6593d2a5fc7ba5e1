"""Checks patch rows against the runtime's own schema. The runtime ignores most mistakes in them."""

import json
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from runner.errors import UserError, unknown
from runner.harness.plugin_rows import Rows

Schema = dict[str, Any]


def check_rows(rows: Rows, patch: Path, environment: Mapping[str, str]) -> None:
    from deepseek_harness_runtime import resolve_bundled_launch_args
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    command = [*resolve_bundled_launch_args(), "--profile", "sdk", "--patch", str(patch), "--dump-config-schema"]
    result = subprocess.run(command, env=environment, cwd=patch.parent, capture_output=True, timeout=120)
    if not result.stdout:
        raise UserError(f"the runtime cannot load these rows: {result.stderr.decode(errors='replace')[-600:]}")
    schema = json.loads(result.stdout)
    entries = schema["x-cordis"]["entries"]
    known = {entry["id"]: entry for entry in entries}
    for row in (each for patch_row in rows for each in patch_row.get("insert", [patch_row])):
        where = f"rows.{row['id']}"
        if row["id"] not in known:
            raise UserError(f"{where}: {unknown('row', row['id'], known)} A new row needs a `name`.")
        if sum(entry["id"] == row["id"] for entry in entries) > 1:
            raise UserError(f"{where}: the stock profile has this row. Remove `name` to patch it, or use another id.")
        reference = known[row["id"]].get("configRef")
        if "config" not in row or not reference:
            continue
        own = schema["$defs"][reference.rpartition("/")[2]]
        if problem := next(_unknown_keys(row["config"], own, f"{where}.config"), None):
            raise UserError(problem)
        if error := best_match(Draft202012Validator({**own, "$defs": schema["$defs"]}).iter_errors(row["config"])):
            key = ".".join(map(str, [where, "config", *error.absolute_path]))
            raise UserError(f"{key}: {error.message[:300]}.")


def _subschemas(schema: Schema) -> Iterator[Schema]:
    yield schema
    for option in (*schema.get("anyOf", []), *schema.get("allOf", [])):
        yield from _subschemas(option)


def _unknown_keys(value: Any, schema: Schema, where: str) -> Iterator[str]:
    """Yield an error for each undeclared key. The runtime and its schema both let those through."""
    parts = list(_subschemas(schema))
    if isinstance(value, list):
        for index, each in enumerate(value):
            yield from _unknown_keys(each, {"anyOf": [p["items"] for p in parts if "items" in p]}, f"{where}.{index}")
    if not isinstance(value, dict) or "__jsExpr" in value:
        return
    declared = {key: sub for part in parts for key, sub in part.get("properties", {}).items()}
    others = next((p["additionalProperties"] for p in parts if isinstance(p.get("additionalProperties"), dict)), None)
    for key, each in value.items():
        if declared and key not in declared and others is None:
            yield f"{where}: {unknown('key', key, declared)}"
        yield from _unknown_keys(each, declared.get(key) or others or {}, f"{where}.{key}")
