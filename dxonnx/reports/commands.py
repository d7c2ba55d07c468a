"""Commands that a report offers: as a shell takes them or, where no command line would do, in Python."""

import os
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from dxonnx.model_files.options import DEFAULT_RUNTIME
from dxonnx.runs.header import ResultHeader
from dxonnx.runs.records import ModelRecord, RunInfo, TaskInfo
from dxonnx.runs.run import RunData
from dxonnx.runtimes import is_installed

_READING_FLAGS = ("--config", "--tokenizer", "--chat", "--task", "--op-library")
_NEW_MODEL = "NEW.onnx"


def command(*words: str | Path) -> str:
    """Quotes words for a shell, so that no path can pass for a flag."""
    return shlex.join(f"./{word}" if isinstance(word, Path) and str(word)[0] == "-" else str(word) for word in words)


def _needs_python(tasks: Sequence[TaskInfo], models: Sequence[ModelRecord]) -> bool:
    """Tells whether a task or a runtime is the user's own, which only a process that registers it knows."""
    runtimes = {model.settings.get("runtime", DEFAULT_RUNTIME) for model in models}
    return any(each.task == "custom" for each in tasks) or not all(map(is_installed, runtimes))


def replay_finding(run: RunData, finding: str) -> str:
    """Gives the command, or else the Python call, that replays one finding."""
    if _is_for_the_shell(run, run.info.models):
        return command("dxonnx", "replay", run.folder or "RUN", "--finding", finding)
    models = "" if all(model.path for model in run.info.models) else "models, "
    return _replay_call(run, f"{models}findings={finding!r}")


def replay_on_new_version(run: RunData, index: int) -> str:
    """Gives the command, or else the Python call, that replays a run with the model at `index` replaced."""
    name = run.info.models[index].name
    others = [model for model in run.info.models if model.name != name]
    if not _is_for_the_shell(run, others):
        in_memory = "".join(f", {model.name!r}: ..." for model in others if not model.path)
        return _replay_call(run, f"{{{name!r}: {_NEW_MODEL!r}{in_memory}}}")
    # Such a name can't be the first half of OLD=NEW. Where all are given, the new one takes the place that is left.
    if name.startswith("-") or "=" in name:
        return command("dxonnx", "replay", run.folder or "RUN", *map(model_argument, others), _NEW_MODEL)
    return command("dxonnx", "replay", run.folder or "RUN", f"{name}={_NEW_MODEL}")


def _is_for_the_shell(run: RunData, models: Sequence[ModelRecord]) -> bool:
    return all(model.path for model in models) and not _needs_python(run.info.tasks, run.info.models)


def _replay_call(run: RunData, arguments: str) -> str:
    return f"dxonnx.replay({str(run.folder or 'RUN')!r}, {arguments})"


def follow_up(
    result: RunInfo | ResultHeader,
    name: str,
    models: Sequence[ModelRecord],
    *flags: str | Path,
    keep: Collection[str] = (),
) -> str | None:
    """Gives the command `name` on a result's seeds, read as they were then, and with its flags in `keep` too.

    It gives None unless the seeds and all the models are on disk, as seen from here. `--limit` stays only if it is in
    `keep`, since a verdict takes more seeds than a first search does.
    """
    seeds = result.seeds.source if isinstance(result, RunInfo) else result.source
    on_disk = all(path and os.path.exists(path) for path in (seeds, *(model.path for model in models)))
    if result.flags is None or _needs_python(result.tasks, models) or not on_disk:
        return None
    kept = flag_words(result, (*_READING_FLAGS, *keep))
    return command("dxonnx", name, *map(model_argument, models), "--seeds", _typed(seeds), *kept, *flags)


def given_flags(result: ResultHeader) -> set[str]:
    """Names the flags that a result records, for a command that is to keep them all."""
    return {flag for flag, *_ in result.flags or ()}


def flag_words(result: RunInfo | ResultHeader, names: Collection[str]) -> list[str]:
    """Gives a result's flags of these names, each followed by its value."""
    return [word for given in result.flags or () if given[0] in names for word in given]


def _typed(path: str) -> Path:
    """Gives a path relative to the working directory, where it lies below that."""
    whole = Path(path)
    return whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole


def model_argument(model: ModelRecord) -> Path:
    """Gives a model as the command line names it, with its settings after `@`."""
    path = _typed(model.path or "")
    settings = ",".join(f"{key}={value}" for key, value in model.settings.items())
    return Path(f"{path}@{settings}") if settings else path
