"""Counts an audit's defects again, on the seeds that it kept."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from dxonnx.commands.audit.check import Examination
from dxonnx.commands.audit.records import Measurement
from dxonnx.commands.audit.report import SEEDS, Audit, unpack_seeds
from dxonnx.commands.audit.steps import check_for, references_of
from dxonnx.commands.replay.replacements import Replacements, choose_files
from dxonnx.commands.replay.report import Replacement, Replay, ReplayedFinding
from dxonnx.config import Config
from dxonnx.config.messages import Origin
from dxonnx.errors import RunError
from dxonnx.events import EventLog
from dxonnx.gates.doubts import workload_doubts
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tokenizers import find_tokenizer
from dxonnx.models.requirements import settings_for
from dxonnx.reports.blocks import Block, Table
from dxonnx.reports.provenance import Provenance
from dxonnx.runs.stored_settings import recorded_settings, stand_in_settings
from dxonnx.session import Session, Sources
from dxonnx.tasks.base import Task
from dxonnx.text import read_text, reason, some

_WHOLE_COPY = "Get a whole copy of the audit."


class AuditReplay(Replay):
    """What `dxonnx replay --json` prints for an audit. Each of its `findings` is one of `defects`."""

    defects: list[Measurement]
    """As they came out this time."""

    def __init__(self, task: Task, **fields: Any) -> None:
        super().__init__(task, **fields)

    def _details(self) -> list[Block]:
        rows = [[x.id, x.result, defect.summary] for x, defect in zip(self.findings, self.defects, strict=True)]
        return [Table(["Defect", "Result", "Now"], rows, text_columns=3), *self.doubts]


def replay_audit(
    folder: Path,
    models: Replacements,
    config: Config,
    events: EventLog,
    *,
    ids: Sequence[str] | None,
    expect: Literal["reproduced", "fixed"] | None,
    allow: float,
) -> Replay:
    """Counts the defects with these ids, or all of them. An id is a defect's number in the audit, from 1."""
    path = folder / Audit.layout.record
    try:
        audit = Audit.model_validate_json(read_text(path, RunError))
    except ValueError as error:
        raise RunError(f"{path} is damaged: {reason(error)}.", _WHOLE_COPY) from error
    known = {str(number): defect for number, defect in enumerate(audit.defects, 1)}
    if not known:
        raise RunError(f"{folder} has no defects, so nothing can be counted again.", "Audit the new model instead.")
    for name in (name for name in ids or () if name not in known):
        raise RunError(f"{folder} has no defect {name!r}.", f"It has {some(list(known))}.")
    files = choose_files(audit.models, models, events)
    session = _open(audit, path, files, config, events)
    rows = np.arange(len(session.seeds))
    examination = Examination(session, rows, rows)
    defects = {name: _count(known[name], audit, examination, path) for name in ids or known}
    reproduced = sum(defect.outcome == "failed" for defect in defects.values())
    against = len(defects) - reproduced if expect == "reproduced" else reproduced
    failed = expect is not None and against / len(defects) > allow
    doubts = [
        f"Defect {name} may still reach its limit." for name, x in defects.items() if x.outcome == "could not tell"
    ]
    doubts += [
        f"The counts prove nothing where {x}." for x in workload_doubts(session.seeds, session.model_set, guesses=False)
    ]
    doubts = doubts if expect == "fixed" and not failed else []
    return AuditReplay(
        task=session.model_set.task,
        models=[
            Replacement(old=old.name, new=file.name, same=file.sha256 == old.sha256)
            for old, file in zip(audit.models, files, strict=True)
        ],
        total=len(defects),
        reproduced=reproduced,
        fixed=len(defects) - reproduced,
        expect=expect,
        allow=allow,
        passed=not (failed or doubts),
        undecided=bool(doubts),
        doubts=doubts,
        warnings=events.warnings,
        findings=[
            ReplayedFinding(
                id=name,
                origin="audit",
                constraint=defect.kind,
                reproduced=defect.outcome == "failed",
                predictions=[],
                earlier_predictions=[],
            )
            for name, defect in defects.items()
        ],
        defects=list(defects.values()),
    ).made_from(Provenance.of_models(session.model_set.models, f"The defects are from {folder}.", *events.notes))


def _open(audit: Audit, path: Path, files: Sequence[ModelFile], config: Config, events: EventLog) -> Session:
    """Feeds the files as the audit's models were fed, but for what `config` says of them."""
    settings = []
    for old, file, given in zip(audit.models, files, settings_for(files, config, events), strict=True):
        recorded = recorded_settings(old, str(path))
        if recorded.tokenizer and file.sha256 != old.sha256 and find_tokenizer(file, None):
            recorded = recorded.model_copy(update={"tokenizer": None})
        settings.append(stand_in_settings(recorded, old, file, given))
    kept = {key: value for key, value in audit.config.items() if key in ("oracle", "input", "constraints")}
    stored = Origin(str(path)).validate(Config, kept)
    return Session.open(Sources(files, unpack_seeds(path.with_name(SEEDS)), settings=settings), stored, events)


def _count(defect: Measurement, audit: Audit, examination: Examination, path: Path) -> Measurement:
    models = examination.session.model_set.models
    by_old_name = {old.name: model for old, model in zip(audit.models, models, strict=True)}
    try:
        model = by_old_name[defect.model]
        references = references_of(model, models, [by_old_name[name] for name in audit.against])
        if check := check_for(defect.kind, examination, model, references):
            return check.measure(defect, defect.limit or 0)
        raise ValueError(f"its seeds can't have a {defect.kind}")
    except (ValueError, TypeError, LookupError, AssertionError) as error:
        raise RunError(f"{path} has a defect that doesn't fit its seeds: {reason(error)}.", _WHOLE_COPY) from error
