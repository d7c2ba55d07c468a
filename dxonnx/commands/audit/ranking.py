"""Ranks the models by their defects, their accuracy, and how well each stands up to a search of it alone."""

import math
import time
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import torch

from dxonnx.commands.audit.check import AuditTimeout, Examination, answers
from dxonnx.commands.audit.records import Measurement, Standing
from dxonnx.config.settings import SearchSettings
from dxonnx.errors import DxonnxError
from dxonnx.events import Listener, Note, Progress, ignore
from dxonnx.models.model import Model
from dxonnx.runs.storage import MemoryStorage
from dxonnx.runs.writer import RunWriter
from dxonnx.search.engine import FinishedWork, Search
from dxonnx.search.setup.context import build_constraints, build_context
from dxonnx.search.setup.torch_set import load_torch_set
from dxonnx.session import Session

_SEARCHED_SEEDS = (100, 6)
"""For small inputs, and for large ones and texts."""
_STEPS = 20


def rank(
    examination: Examination, trusted: Sequence[Model], defects: Sequence[Measurement], search: bool, on_event: Listener
) -> list[Standing]:
    """Gives the models' standings, the best first. Without `search`, or without time, they have no robustness."""
    models = examination.session.model_set.models
    standings = []
    for model in models:
        count = sum(defect.model == model.name for defect in defects)
        standings.append(Standing(model=model.name, trusted=model in trusted, defects=count))
    try:
        for model, standing in zip(models, standings, strict=True):
            standing.accuracy = _accuracy(examination, model)
        for index, (model, standing) in enumerate(zip(models, standings, strict=True) if search else ()):
            on_event(Progress("ranking", index, len(models)))
            _search_alone(examination, model, standing)
    except AuditTimeout:
        on_event(Note("The time limit left the ranking unfinished."))
    except DxonnxError as error:
        on_event(Note(f"The ranking is unfinished, since a model could not be searched: {error.problem}"))
    return sorted(standings, key=lambda x: (x.defects > 0, -(x.accuracy or 0), -fmean(x.robustness.values() or [0])))


def _accuracy(examination: Examination, model: Model) -> float | None:
    labels = examination.session.model_set.labels
    rows = np.union1d(examination.choosing, examination.counting)
    if labels is None or not len(rows := rows[~np.isnan(labels[rows])]):
        return None
    return float((answers(examination.untouched(model)[rows]) == labels[rows]).mean())


def _search_alone(examination: Examination, model: Model, standing: Standing) -> None:
    """Fills in the model's robustness. All the models get the same seeds, constraints and number of steps."""
    examination.check_time()
    session = examination.session
    is_slow = examination.is_heavy or session.seeds.form.kind == "text"
    rows = np.sort(examination.counting[: _SEARCHED_SEEDS[is_slow]])
    left = examination.deadline - time.perf_counter()
    search = SearchSettings(
        rng_seed=session.config.search.rng_seed,
        steps=session.config.search.steps or _STEPS,
        shrink=False,
        max_time=max(left, 1e-3) if math.isfinite(left) else None,
    )
    config = session.config.model_copy(update={"search": search, "properties": None})
    alone = Session(config, session.seeds, session.model_set.with_models([model], session.seeds))
    torch_set = load_torch_set(alone, torch.device("cpu"), ignore, profiles={})
    context = build_context(torch_set, build_constraints(alone, ignore), search, None, ignore)
    writer = RunWriter(MemoryStorage(), session.seeds.form)
    engine = Search(context, rows, writer, FinishedWork.from_logs(writer.logs), ignore)
    engine.judge_seeds()
    engine.run()
    writer.flush()
    # A search that was cut short would make the model look stronger than the others.
    if engine.stopped == "max_time":
        raise AuditTimeout
    standing.searched_seeds = len(rows)
    found = writer.logs.found_jobs()
    for index, constraint in enumerate(context.constraints):
        if held := [job not in found for job in found | set(writer.logs.misses) if job[1] == index]:
            standing.robustness[f"{constraint.kind} ({constraint.describe()})"] = fmean(held)
