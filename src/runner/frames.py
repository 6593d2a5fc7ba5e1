"""Rows from tables with typed columns: Parquet files and DataFrames."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from runner.errors import UserError, error_context
from runner.limits import DATA_BYTES, DATA_CELLS, MB

BATCH_ROWS = 256
# What pandas calls an index that has no name.
INDEX = "__index_level_0__"


def parquet_rows(path: Path, most: int) -> list[dict[str, Any]]:
    import pyarrow as pa
    from pyarrow import parquet

    with path.open("rb") as stream:
        file, batches, size = parquet.ParquetFile(stream), [], 0
        if file.metadata.num_rows > most or file.metadata.num_rows * file.metadata.num_columns > DATA_CELLS:
            raise UserError(f"it is over the limit of {most:,} items or {DATA_CELLS:,} cells. Split it.")
        for batch in file.iter_batches(BATCH_ROWS):
            if (size := size + batch.nbytes) > DATA_BYTES:
                raise UserError(f"it is over the limit of {DATA_BYTES // MB} MB once it is unpacked. Split it.")
            batches.append(batch)
    table = pa.Table.from_batches(batches, file.schema_arrow)
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_float32(column.type):  # or 0.1 would be 0.10000000149
            column = column.cast(pa.string()).cast(pa.float64())
        columns.append((name, column.to_pylist(maps_as_pydicts="strict")))
    # A named index that counts up evenly is stored only as a description.
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] not in (None, *table.column_names):
            columns.insert(0, (index["name"], list(range(index["start"], index["stop"], index["step"]))))
    return _rows(columns)


def frame_rows(frame: Any) -> list[dict[str, Any]]:
    """Read a pandas DataFrame."""
    if frame.columns.nlevels > 1:
        raise UserError("the DataFrame has several levels of column names. Join them into one.")
    names = [INDEX if name is None else name for name in frame.index.names]
    index = [(name, frame.index.get_level_values(level)) for level, name in enumerate(names) if name not in frame]
    columns = []
    for name, column in (*index, *frame.items()):
        values = column.astype(str).where(column.notna()).astype(float) if column.dtype == "float32" else column
        columns.append((str(name), values.astype(object).where(values.notna(), None).tolist()))
    return _rows(columns)


def _rows(columns: Sequence[tuple[str, list[Any]]]) -> list[dict[str, Any]]:
    named = {}
    for name, count in Counter(name for name, _ in columns if name != INDEX).items():
        if count > 1:
            raise UserError(f"the column '{name}' appears twice. Rename one.")
    for name, values in columns:
        with error_context(f"the column '{name}'"):
            named[name] = _whole_numbers_restored([plain_value(value) for value in values])
    # As in a CSV file: row numbers say nothing, and names do.
    if any(isinstance(label, str) for label in named.get(INDEX, ())) and "name" not in named:
        named = {"name": named[INDEX], **named}
    named.pop(INDEX, None)
    if not (rows := [dict(zip(named, row, strict=True)) for row in zip(*named.values(), strict=True)]):
        raise UserError("it has no rows. It needs at least one item.")
    return rows


def _whole_numbers_restored(values: list[Any]) -> list[Any]:
    """pandas turns a column of whole numbers into floats as soon as one is missing, and 18 is not the text 18.0."""
    known = [value for value in values if value is not None]
    if len(known) < len(values) and all(isinstance(value, float) and value.is_integer() for value in known):
        return [None if value is None else int(value) for value in values]
    return values


def plain_value(value: Any) -> Any:
    """Return a value as JSON data."""
    match value:
        case float():
            return float(value) if math.isfinite(value) else None
        case None | str() | int():
            return value
        case Mapping():
            return {str(key): plain_value(each) for key, each in value.items()}
        case datetime() if value.time() == time() and not value.tzinfo:
            return value.date().isoformat()
        case date() | time() | timedelta() | Decimal() | UUID() | Path():
            return str(value)
        case bytes():
            try:
                return value.decode()
            except UnicodeError:
                raise UserError("it holds binary data, such as a picture. Leave it out.") from None
        case Sequence():
            return [plain_value(each) for each in value]
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays, and a Series
        return plain_value(value.tolist())
    raise UserError(f"a {type(value).__name__} is no data. Give text, numbers, lists, mappings or a DataFrame.")
