"""Going on with an earlier run: whether it is the same search, and what it has left to do."""

from pathlib import Path

from dxonnx.commands.fuzz.run_info import as_json
from dxonnx.config import Config, load_config
from dxonnx.config.differences import first_difference, without_folders
from dxonnx.errors import RunError
from dxonnx.events import Listener, Note
from dxonnx.runs.records import Finding, RunInfo
from dxonnx.runs.run import RunData, read_run
from dxonnx.runs.storage import INFO

_AGAIN = "Pass what the run was started with, or start anew with --overwrite or another --out."


def read_earlier(folder: Path, request: Config, on_event: Listener) -> RunInfo | None:
    """Gives the run that `folder` holds, if it holds one. It has to have been started with `request`."""
    if not (folder / INFO).exists():
        on_event(Note(f"{folder} holds nothing to resume, so the run starts from the beginning."))
        return None
    earlier = read_run(folder).info
    if setting := first_difference(earlier.request, as_json(request)):
        raise RunError(f"{folder} can't be resumed: the config has changed, at `{setting}`.", _AGAIN)
    return earlier


def with_inferred(request: Config, earlier: RunInfo) -> Config:
    """Gives the request with what the earlier run inferred, so that a resumed run infers nothing again."""
    known = load_config({key: earlier.config.get(key) for key in ("models", "oracle")})
    return request.model_copy(update={"models": known.models, "oracle": known.oracle})


def check_same_inputs(old: RunInfo, new: RunInfo, where: object) -> None:
    """Refuses to resume with other models or seeds than the earlier run had."""
    changes = {
        "the models have": [m.sha256 for m in old.models] != [m.sha256 for m in new.models],
        "the models' settings have": [m.run_as() for m in old.models] != [m.run_as() for m in new.models],
        "the seeds have": old.seeds.fingerprint != new.seeds.fingerprint,
        "the shard has": old.shard != new.shard,
        "the constraints have": without_folders(old.config.get("constraints"))
        != without_folders(new.config["constraints"]),
    }
    for subject in (name for name, changed in changes.items() if changed):
        raise RunError(f"{where} can't be resumed: {subject} changed.", _AGAIN)


def carry_over(earlier: RunInfo, info: RunInfo) -> None:
    """Gives `info` what only the earlier part of the run knows."""
    info.created = earlier.created
    info.timing = earlier.timing
    info.queries = earlier.queries
    info.doubts = earlier.doubts or info.doubts
    for model, old in zip(info.models, earlier.models, strict=True):
        model.guessed = old.guessed
        model.scale_choice = old.scale_choice
    info.tasks = earlier.tasks or info.tasks


def unshrunk_findings(run: RunData) -> list[Finding]:
    """Gives the findings from before a resume that shrinking has not had its turn on."""
    if not run.info.section("search").get("shrink"):
        return []
    waiting = (finding for finding in run.findings if not finding.shrunk and finding.target is None)
    return [finding for finding in waiting if finding.origin == "generated" and finding.kind != "non_finite"]
