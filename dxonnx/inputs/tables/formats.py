"""Tells tables from other sources, without loading the libraries that read them."""

from pathlib import Path
from typing import Any

from dxonnx.inputs.base import Folder
from dxonnx.inputs.folders import suffix_of

DELIMITED = (".csv", ".tsv")
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON = (".jsonl", ".ndjson", ".json")


def is_table(source: Any) -> bool:
    """Tells whether a source is a table's file, a folder of Parquet, or a frame of pandas, Arrow or polars."""
    if isinstance(source, Path):
        return suffix_of(source) in (*DELIMITED, *PARQUET, *WORKBOOKS, *JSON)
    if isinstance(source, Folder):
        # Spark leaves a `_SUCCESS` beside the parts.
        parts = [path for path in source.files.values() if not path.name.startswith("_")]
        return bool(parts) and all(suffix_of(path) in PARQUET for path in parts)
    return hasattr(source, "columns") and (hasattr(source, "iloc") or hasattr(source, "__arrow_c_stream__"))
