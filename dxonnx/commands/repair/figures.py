"""What a repair changed, and what it gained and cost."""

import math
import time
from collections.abc import Collection, Sequence

from dxonnx.causes.pairing import Block, Pairing
from dxonnx.causes.splice import Plan
from dxonnx.commands.diff.records import OutputDiff
from dxonnx.commands.repair.records import ModelFigures, NewRange, RepairChanges
from dxonnx.graphs.graph import Node
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.model import Model
from dxonnx.models.model_set import sample_of

_TIMED_SEEDS = 4
_TIMINGS = 10
"""Many short ones, since on a busy machine only a short one ever runs undisturbed."""
_TIMING_SECONDS = 5
"""A slow model gets fewer."""


def changes_of(pairing: Pairing, plan: Plan, to_exclude: Collection[Block]) -> RepairChanges:
    """Gives a plan's nodes and ranges as they are reported."""

    def nodes_of(blocks: Collection[Block]) -> list[Node]:
        named = {node for block in blocks for node in block.named}
        return [node for node in pairing.original.nodes if node in named]

    names = [pairing.quantizer_name(node) for node in nodes_of(to_exclude)]
    ranges = plan.worst_ranges_first
    return RepairChanges(
        nodes=[node.label for node in nodes_of(plan.blocks)],
        nodes_to_exclude=names if all(names) else None,
        ranges=[NewRange(tensor=each.tensor, before=each.before.span, after=each.after.span) for each in ranges],
    )


def milliseconds_a_seed(models: Sequence[Model], seeds: Seeds) -> dict[Model, float]:
    """Times each model in its runtime. They take turns and keep their best, so a busy machine slows all alike."""
    rows = sample_of(seeds, _TIMED_SEEDS)
    inputs, extras = seeds.take(rows), seeds.take_extras(rows)
    best = dict.fromkeys(models, math.inf)
    deadline = time.perf_counter() + _TIMING_SECONDS
    for _ in range(_TIMINGS):
        for model in best:
            earlier = model.adapter.seconds
            model.raw(inputs, extras)
            best[model] = min(best[model], 1000 * (model.adapter.seconds - earlier) / len(rows))
        if time.perf_counter() > deadline:
            break
    return best


def figures_of(model: Model, outputs: list[OutputDiff], milliseconds: float) -> ModelFigures:
    """Gives a model's size, its speed and its worst output's figures. The original has no `outputs`."""
    return ModelFigures(
        name=model.name,
        agreement=min((each.judged_agreement for each in outputs), default=None),
        loss=max((each.loss for each in outputs if each.loss is not None), default=None),
        error=max((each.error for each in outputs if each.error is not None), default=None),
        non_finite=max((each.non_finite for each in outputs), default=0),
        bytes=model.file.size,
        milliseconds=milliseconds,
        outputs=outputs,
    )
