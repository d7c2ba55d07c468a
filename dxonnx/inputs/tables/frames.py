"""Reads tables with typed columns: data frames and Parquet."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dxonnx import limits
from dxonnx.errors import SeedError
from dxonnx.inputs.tables.grid import Column, Grid, text_column
from dxonnx.inputs.tables.layout import ONE_A_ROW
from dxonnx.text import reason

_IN_MEMORY = "the data frame"
_BYTES_A_CELL = 8


def frame_grid(frame: Any, limit: int | None) -> Grid:
    """Gives the first `limit` rows of a data frame as a grid."""
    if not hasattr(frame, "iloc"):
        return _arrow_grid(pa.table(frame)[:limit], _IN_MEMORY)
    frame = frame.iloc[:limit]
    index = frame.index
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    own = [frame.iloc[:, position] for position in range(frame.shape[1])]
    return _typed_grid(
        _IN_MEMORY,
        list(frame.columns),
        [(_from_pandas(each), _pandas_type(each.dtype)) for each in own],
        [(each.name, _from_pandas(each), _pandas_type(each.dtype)) for each in levels],
    )


def read_parquet(path: Path, limit: int | None) -> Grid:
    """Reads a Parquet file, or a folder of them as Spark and pandas write it."""
    from pyarrow import dataset, parquet

    try:
        if path.is_dir():
            parts = dataset.dataset(path, partitioning="hive")
            _check_size(path, min(parts.count_rows(), limit or math.inf), len(parts.schema))
            table = parts.head(limit, use_threads=False) if limit else parts.to_table(use_threads=False)
            return _partitioned_grid(table, next(parts.get_fragments()).physical_schema.names, str(path))
        with parquet.ParquetFile(path, pre_buffer=False) as file:
            rows = min(file.metadata.num_rows, limit or math.inf)
            _check_size(path, rows, file.metadata.num_columns)
            table = _first_rows(file, int(rows))
        return _arrow_grid(table, str(path))
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError) as error:
        raise SeedError(f"{path} can't be read as Parquet: {reason(error)}.", "Write it again.") from error


def _partitioned_grid(table: Any, stored: Sequence[str], source: str) -> Grid:
    """Reads a partitioned folder. The columns that name the folders aren't `stored` in the files, and come last.

    Only pandas notes their places.
    """
    written = [each["field_name"] for each in (table.schema.pandas_metadata or {}).get("columns", ())]
    placed = [name for name in written if name in table.column_names]
    if set(placed) == set(table.column_names):
        return _arrow_grid(table.select(placed), source)
    return replace(_arrow_grid(table, source), unplaced=[name for name in table.column_names if name not in stored])


def _check_size(path: Path, rows: float, columns: int) -> None:
    if rows * columns * _BYTES_A_CELL > limits.ARRAY_BYTES:
        problem = f"{path} unpacks to more than the limit of {limits.ARRAY_BYTES // 2**30} GiB."
        raise SeedError(problem, "Pass --limit, or split the table.")


def _first_rows(file: Any, rows: int) -> Any:
    batches = []
    for batch in file.iter_batches(use_threads=False):
        batches.append(batch)
        if sum(map(len, batches)) >= rows:
            break
    return pa.Table.from_batches(batches, file.schema_arrow)[:rows]


def _arrow_grid(table: Any, source: str) -> Grid:
    """Gives an Arrow table as a grid.

    pandas keeps its index among the columns, and says in the metadata which they are.
    """
    written = table.schema.pandas_metadata or {}
    described = {each["field_name"]: each for each in written.get("columns", ())}
    index = []
    for level in written.get("index_columns", ()):
        if isinstance(level, dict):
            steps = level["start"] + level["step"] * np.arange(len(table))
            index.append((level["name"], pa.chunked_array([steps]), "int64"))
        elif level in table.column_names:
            index.append((described[level]["name"], table[level], _arrow_type(table[level], described[level])))
            table = table.drop_columns(level)
    named = zip(table.column_names, table.columns, strict=True)
    columns = [(column, _arrow_type(column, described.get(name, {}))) for name, column in named]
    return _typed_grid(source, table.column_names, columns, index)


def _typed_grid(
    source: str, names: Sequence[Any], columns: Sequence[tuple[Column, Any]], index: Sequence[tuple[Any, Column, Any]]
) -> Grid:
    """Makes a grid of typed columns.

    Each column comes with its type in pandas, and each level of the index with its name too.
    """
    if not columns or not len(columns[0][0]):
        raise SeedError(f"{'The data frame' if source == _IN_MEMORY else source} has no rows.", ONE_A_ROW)
    frame: dict[str, Any] = {"names": [_as_json(name) for name in names], "types": [kind for _, kind in columns]}
    labels = [[_as_json(value) for value in column.to_pylist()] for _, column, _ in index]
    row_names = None
    if index and (index[0][0] is not None or labels != [list(range(len(labels[0])))]):
        levels = zip(index, labels, strict=True)
        frame["index"] = [{"name": _as_json(name), "type": kind, "labels": own} for (name, _, kind), own in levels]
        row_names = [", ".join(map(str, row)) for row in zip(*labels, strict=True)]
    cells = [_cells(column) for column, _ in columns]
    return Grid(source, [str(name) for name in names], cells, row_names=row_names, frame=frame)


def _from_pandas(values: Any) -> Column:
    if values.dtype.kind in "iuf" and "Sparse" not in str(values.dtype):
        column = pa.array(values, from_pandas=True)
        return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    present = zip(values.astype(object), values.notna(), strict=True)
    return text_column([str(value) if known else "" for value, known in present])


def _cells(column: Column) -> Column:
    """Gives a column's cells. Numbers stay typed, and all else becomes text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type):
        return column.cast(pa.float64()) if pa.types.is_float16(column.type) else column
    if pa.types.is_integer(column.type):
        return column
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return column.fill_null("")
    return text_column(["" if value is None else str(value) for value in column.to_pylist()])


def _pandas_type(dtype: Any) -> Any:
    if not hasattr(dtype, "categories"):
        return str(dtype)
    return {"categories": [_as_json(value) for value in dtype.categories], "ordered": bool(dtype.ordered)}


def _arrow_type(column: Column, described: Mapping[str, Any]) -> Any:
    """Gives the type that an Arrow column has in pandas, or None to leave it to the values."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        categories = dict.fromkeys(value for chunk in column.chunks for value in chunk.dictionary.to_pylist())
        return {"categories": [_as_json(value) for value in categories], "ordered": kind.ordered}
    if pa.types.is_timestamp(kind):
        return f"datetime64[{kind.unit}, {kind.tz}]" if kind.tz else f"datetime64[{kind.unit}]"
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        stated = described.get("pandas_type") != "categorical" and described.get("numpy_type")
        return stated or np.dtype(kind.to_pandas_dtype()).name
    return None if pa.types.is_decimal(kind) else "str"


def _as_json(value: Any) -> Any:
    plain = value.item() if isinstance(value, np.generic) else value
    is_json = plain is None or isinstance(plain, str | int) or (isinstance(plain, float) and math.isfinite(plain))
    return plain if is_json else str(plain)
