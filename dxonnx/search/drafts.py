"""Drafts the findings of a very wide table of flags on its few strongest columns, in torch alone.

A verdict on such a row reads all of the models' weights, and so does a gradient. A draft costs a hundredth of that, so
the strategy searches and shrinks there, and the runtimes judge only the result.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from dxonnx.constraints.features.flips import FlagFlips
from dxonnx.events import ignore
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.models.first_layer import FirstLayer
from dxonnx.models.model_set import ModelSet
from dxonnx.models.torch_model import TorchModel
from dxonnx.runs.records import Finding
from dxonnx.runs.storage import MemoryStorage
from dxonnx.runs.writer import Entry, RunWriter
from dxonnx.search.attack import Attack, Pass, Settled, Work
from dxonnx.search.batch import BatchState
from dxonnx.search.context import SearchContext
from dxonnx.search.loop import Loop
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.recorder import FindingRecorder
from dxonnx.search.shrinker import shrink
from dxonnx.search.tools import SearchTools
from dxonnx.search.verifier import Candidates, Verifier

Planner = Callable[[SearchTools, ConstraintProgress], Iterator[Pass]]

_FLAGS = 1024
"""The strongest that may change. A gradient's best few are nearly always among them."""
_LEAST_SAVING = 8
"""A table has to be this many times as wide as its narrow form."""
_SEEDS_AT_ONCE = 128
"""So many are drafted before any is judged: enough to fill the runtimes' batches, and few to lose to a deadline."""
_TOLERANCE = 1e-3
"""As a share of the scores' size: far more than the order of a sum explains."""


def draft_passes(tools: SearchTools, progress: ConstraintProgress, plan: Planner) -> Iterator[Pass]:
    """Yields a pass that offers what `plan` finds on the narrow table, where the models and the rules allow one."""
    context = tools.context
    constraint = progress.constraint
    # Coverage, properties and the widest gap are all about the whole row.
    if not isinstance(constraint, FlagFlips) or tools.guide or context.properties or context.seeks_largest_gap:
        return
    if NarrowTable not in progress.prepared:
        progress.prepared[NarrowTable] = NarrowTable.of(context, constraint)
    if table := progress.prepared[NarrowTable]:
        yield partial(_offers, tools, progress, table, plan)


class _NarrowRows:
    """Stands for the values of the narrow seeds, and makes each when it is asked for, so that memory stays flat."""

    def __init__(self, seeds: Seeds, flags: Array, layers: Sequence[FirstLayer]) -> None:
        self._flags = flags
        self._layers = layers
        self._row = lru_cache(2 * _SEEDS_AT_ONCE)(lambda index: self.narrowed(seeds.take(np.array([index]))[0]))

    def __getitem__(self, indexes: Array) -> Array:
        return np.stack([self._row(index) for index in indexes.tolist()])

    def narrowed(self, row: Array) -> Array:
        """Gives a wide row's flags, and then what its other features add to each model's first layer."""
        others = np.setdiff1d(np.flatnonzero(row != 0), self._flags, assume_unique=True)
        sums = (layer.sum_of(others, row[others]) for layer in self._layers)
        return np.concatenate([row[self._flags], *sums], dtype=row.dtype)


@dataclass(frozen=True)
class _TorchScores(ModelSet):
    """Gives the narrow torch forms' scores in place of the runtimes'."""

    torch_models: Sequence[TorchModel]

    def scores(self, inputs: Array, extras: Extras, alone: bool = False) -> Array:
        return _scores(self.torch_models, inputs).astype(self.sample_scores.dtype)


@torch.no_grad()
def _scores(torch_models: Sequence[TorchModel], rows: Array) -> Array:
    x = torch_models[0].tensor(rows)
    return torch.stack([torch_model.scores(x, {}) for torch_model in torch_models], dim=1).cpu().numpy()


@dataclass(frozen=True)
class NarrowTable:
    """A search's context with the wide table cut down to `flags`, and its other features summed up."""

    flags: Array
    context: SearchContext
    prepared: dict[type, Any] = field(default_factory=dict)
    """As `ConstraintProgress.prepared`, for the attacks on this table."""

    @classmethod
    def of(cls, context: SearchContext, constraint: FlagFlips) -> "NarrowTable | None":
        """Gives None unless the table is wide, and each model gives the same scores on the narrow form of a sample."""
        (features,) = constraint.form.shape
        if features < _LEAST_SAVING * _FLAGS:
            return None
        layers = [layer for each in context.torch_models if each and (layer := FirstLayer.of(each, features))]
        *starts, width = np.cumsum([min(_FLAGS, len(constraint.free)), *(layer.units for layer in layers)]).tolist()
        if len(layers) < len(context.torch_models) or features < _LEAST_SAVING * width:
            return None
        flags = _strongest(constraint.free, layers)
        torch_models = [layer.narrowed(flags, start, width) for layer, start in zip(layers, starts, strict=True)]
        rows = _NarrowRows(context.seeds, flags, layers)
        wide_models = [layer.torch_model for layer in layers]
        sample = wide_models[0].sample[0]
        expected = _scores(wide_models, sample)
        # A model that is fed its columns scaled, or in another order, fails this.
        error = np.abs(_scores(torch_models, np.stack(list(map(rows.narrowed, sample)))) - expected).max()
        if not error <= _TOLERANCE * np.abs(expected).max():
            return None
        narrow = constraint.narrowed(flags, width)
        narrow_context = replace(
            context,
            seeds=replace(context.seeds, form=narrow.form, values=rows),
            model_set=_TorchScores(**vars(context.model_set), torch_models=torch_models),
            torch_models=torch_models,
            constraints=[narrow],
            settings=context.settings.model_copy(update={"batch_size": _SEEDS_AT_ONCE}),
        )
        return cls(flags, narrow_context)


def _strongest(free: Array, layers: Sequence[FirstLayer]) -> Array:
    """Picks, in their order, those of the `free` features that can move some model's first layer most."""
    influences = [layer.influence()[free] for layer in layers]
    shares = np.max([own / (own.max() or 1) for own in influences], axis=0)
    return np.sort(free[np.argsort(-shares, kind="stable")[:_FLAGS]])


class _DraftWriter(RunWriter):
    """Saves nothing, and keeps the last narrow row that each seed's draft had."""

    def __init__(self, context: SearchContext) -> None:
        super().__init__(MemoryStorage(), context.seeds.form)
        self.rows: dict[int, Array] = {}

    def add(self, entries: Sequence[Entry]) -> None:
        self.rows.update((finding.seed_index, value) for finding, value, _, _ in entries)

    def revise(self, finding: Finding, value: Array | None, extras: Extras) -> None:
        if value is not None:
            self.rows[finding.seed_index] = value


def _drafts(
    tools: SearchTools, progress: ConstraintProgress, table: NarrowTable, plan: Planner, index: Array
) -> dict[int, Array]:
    """Searches and shrinks some seeds on the narrow table, and gives the rows that its torch forms part on."""
    context = table.context
    writer = _DraftWriter(context)
    verifier = Verifier(context, tools.predictions, tools.clock, ignore)
    recorder = FindingRecorder(context, tools.predictions, verifier, writer, None)
    tools = replace(tools, context=context, verifier=verifier, recorder=recorder)
    progress = ConstraintProgress(
        context.constraints[0],
        progress.id,
        progress.cycle,
        progress.open.copy(),
        np.zeros_like(progress.spent),
        prepared=table.prepared,
    )
    loop = Loop(tools, lambda: None)
    try:
        for attempt in list(plan(tools, progress)):
            if len(waiting := index[progress.open[index] & (progress.spent[index] < context.steps)]):
                loop.run(attempt(waiting))
        for sized, found in progress.disagreements(context.seeds) if context.settings.shrink else ():
            loop.run(shrink(tools, sized, found))
    finally:
        recorder.moves.close()
    return writer.rows


def _offers(
    tools: SearchTools, progress: ConstraintProgress, table: NarrowTable, plan: Planner, index: Array
) -> Iterator[Work]:
    """Yields the drafts of the seeds at `index`, as moves on the wide table."""
    constraint = progress.constraint
    assert isinstance(constraint, FlagFlips)
    for start in range(0, len(index), _SEEDS_AT_ONCE):
        if drafts := _drafts(tools, progress, table, plan, index[start : start + _SEEDS_AT_ONCE]):
            drafted = np.array(sorted(drafts))
            flipped = np.stack([drafts[seed] for seed in drafted.tolist()]) != table.context.seeds.take(drafted)
            moves = constraint.moves_of([table.flags[row[: len(table.flags)]] for row in flipped])
            yield Work(Offer(tools, progress), drafted, 1, tools.context.tensor(moves))


class Offer(Attack[BatchState]):
    """Has each row's draft judged as it is. A seed whose draft doesn't hold stays open for the search in full."""

    state = BatchState

    def advance(self, batch: BatchState) -> None:
        batch.candidates = batch.moves
        batch.ready = batch.full(True)

    def settle(self, batch: BatchState, rows: Array, candidates: Candidates) -> Settled:
        over = self.tools.recorder.record(self.progress, candidates)
        for index in candidates.index[over].tolist() if self.context.settings.shrink else ():
            self.tools.recorder.revise(self.progress, self.progress.found[index].model_copy(update={"shrunk": True}))
        return Settled(over, np.zeros_like(over))
