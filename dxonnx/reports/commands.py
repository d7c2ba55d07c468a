"""Command lines that a report offers, as a shell takes them."""

import os
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from dxonnx.runs.diff_records import DiffModel, ResultHeader
from dxonnx.runs.records import ModelInfo
from dxonnx.runs.run import RunData

_READING_FLAGS = ("--config", "--tokenizer", "--task", "--limit", "--op-library", "--allow-code")


def command(*words: str | Path) -> str:
    """A path can't pass for a flag."""
    return shlex.join(f"./{word}" if isinstance(word, Path) and str(word)[0] == "-" else str(word) for word in words)


def replay_command(run: RunData, *arguments: str) -> str:
    return command("dxonnx", "replay", run.folder or "RUN", *arguments)


def on_files(name: str, models: Sequence[ModelInfo | DiffModel], seeds: str, *flags: str | Path) -> str | None:
    """`dxonnx NAME MODEL... --seeds SEEDS`. None unless all of them are on disk, as seen from here."""
    if not all(path and os.path.exists(path) for path in (seeds, *(model.path for model in models))):
        return None
    return command("dxonnx", name, *map(_model_argument, models), "--seeds", _typed(seeds), *flags)


def follow_up(
    result: ResultHeader, name: str, models: Sequence[DiffModel], *flags: str | Path, keep: Collection[str] = ()
) -> str | None:
    """Another command on a result's seeds, which reads them as that did. It also takes over the flags in `keep`."""
    if result.flags is None:
        return None
    kept = [word for given in result.flags if given[0] in (*_READING_FLAGS, *keep) for word in given]
    return on_files(name, models, result.source, *kept, *flags)


def _typed(path: str) -> Path:
    """As one would type it here."""
    whole = Path(path)
    return whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole


def _model_argument(model: ModelInfo | DiffModel) -> Path:
    path = _typed(model.path or "")
    settings = ",".join(f"{key}={value}" for key, value in model.settings.items())
    return Path(f"{path}@{settings}") if settings else path
