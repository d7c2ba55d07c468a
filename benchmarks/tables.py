"""Time and memory of reading a CSV of 269 MB, beside pandas on the same file."""

import gzip
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks import common

SIZE = 269 * 10**6
LIMIT = 1000


def pdf() -> tuple[bytes, list[Path]]:
    """135 columns, most of them small counts."""
    folder = common.data() / "pdf"
    return gzip.decompress((folder / "train.csv.gz").read_bytes()), [folder / "pdf_xgb.onnx", folder / "pdf_lgb.onnx"]


def credit() -> tuple[bytes, list[Path]]:
    """Ten columns, five of them text, and so millions of rows."""
    folder = common.data() / "credit"
    return (folder / "train.csv").read_bytes(), [folder / "lr.onnx", folder / "xgb.onnx"]


def floats() -> tuple[bytes, list[Path]]:
    """Random numbers at full precision, under the PDF data's header."""
    table, models = pdf()
    rows = np.random.default_rng(0).normal(size=(5000, 135)).tolist()
    body = "".join(",".join(map(repr, row)) + ",1\n" for row in rows)
    return table[: table.index(b"\n") + 1] + body.encode(), models


TABLES: dict[str, Callable[[], tuple[bytes, list[Path]]]] = {"pdf": pdf, "credit": credit, "floats": floats}


def repeated(table: bytes, path: Path) -> None:
    header, _, body = table.partition(b"\n")
    with path.open("wb") as file:
        file.write(header + b"\n")
        while (left := SIZE - file.tell()) > len(body):
            file.write(body)
        file.write(body[: body.rfind(b"\n", 0, left) + 1])


def with_dxonnx(path: Path, models: Sequence[Path], limit: int | None) -> tuple[int, float]:
    from dxonnx.config import Config
    from dxonnx.events import ignore
    from dxonnx.model_files.reader import open_files
    from dxonnx.models.requirements import settings_for
    from dxonnx.session import seed_reader

    files = open_files(models)
    reader = seed_reader(files, settings_for(files, Config(), ignore), Config(), ignore, limit=limit)
    started = time.process_time()
    return len(reader.read(path)), time.process_time() - started


def with_pandas(path: Path) -> tuple[int, float]:
    started = time.process_time()
    import pandas as pd

    return len(pd.read_csv(path, float_precision="round_trip")), time.process_time() - started


def main() -> None:
    rows = []
    path = common.scratch("large.csv")
    for name in common.choose(TABLES):
        table, models = TABLES[name]()
        repeated(table, path)
        (count, seconds), memory = common.isolated(with_dxonnx, path, models, None)
        (_, limited_seconds), limited_memory = common.isolated(with_dxonnx, path, models, LIMIT)
        (pandas_count, pandas_seconds), pandas_memory = common.isolated(with_pandas, path)
        if count != pandas_count:
            sys.exit(f"{name}: dxonnx read {count:,} rows, and pandas {pandas_count:,}.")
        rows.append(
            {"table": name, "rows": count, "CPU seconds": seconds, "peak GB": memory}
            | {"time over pandas'": seconds / pandas_seconds, "memory over pandas'": memory / pandas_memory}
            | {f"seconds with --limit {LIMIT}": limited_seconds, f"GB with --limit {LIMIT}": limited_memory}
        )
    path.unlink()
    common.publish("tables", rows)


if __name__ == "__main__":
    main()
