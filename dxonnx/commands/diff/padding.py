"""Whether a text model's answers depend on padding, which a server adds to fill a batch."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dxonnx.commands.diff.gates import GROSS_ERROR, fault
from dxonnx.commands.diff.limits import Limits
from dxonnx.events import Caution, Listener
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.error import ErrorMeter
from dxonnx.models.model import Model
from dxonnx.models.model_set import ModelSet
from dxonnx.rates import interval
from dxonnx.runs.header import PaddingEffect
from dxonnx.runs.records import GateResult

_MOST_SEEDS = 64
"""Padding that matters moves nearly every text, and each try costs as much as the longest text."""
_ROUNDING = 1e-3
"""As an error. Longer sums explain far less than this at full precision."""
_TIMES_THE_ORIGINAL = 2
"""A copy is not to blame for what its original does too."""


@dataclass(frozen=True)
class Padding:
    """Holds how far padding moves each text model's outputs."""

    effects: dict[Model, PaddingEffect]
    """For each model that can be padded."""

    @classmethod
    def measure(cls, model_set: ModelSet, seeds: Seeds) -> "Padding":
        effects = {model: _effect(place, model_set, seeds) for place, model in enumerate(model_set.models)}
        return cls({model: effect for model, effect in effects.items() if effect})

    def warn(self, on_event: Listener) -> None:
        """Warns of each model whose outputs padding moves."""
        for model, effect in self.effects.items():
            if effect.changed or effect.error > _ROUNDING:
                cause = " Dynamic quantization takes its scales from the padding too." * model.adapter.scales_by_batch
                depends = f"The answers of {model.name} depend on padding: {_describe(effect)}.{cause}"
                on_event(Caution(f"{depends} Each text is judged alone here."))

    def faults(self, original: Model, copy: Model, limits: Limits, max_loss: float) -> Iterator[GateResult]:
        """Yields a gate if padding moves the copy more than its original, and more than its rounding may."""
        if effect := self.effects.get(copy):
            allowed = limits.tolerance or GROSS_ERROR if limits.lossy else _ROUNDING
            inherited = self.effects.get(original, PaddingEffect(seeds=0, changed=0, error=0))
            loses = limits.lossy and effect.loss > max(max_loss, _TIMES_THE_ORIGINAL * inherited.loss)
            far_off = effect.error > max(allowed, _TIMES_THE_ORIGINAL * inherited.error)
            if loses or far_off:
                gate = fault(copy.name, "padding", f"its answers depend on padding: {_describe(effect)}", effect.error)
                settled = far_off or interval(effect.changed, effect.seeds)[0] > max_loss
                yield gate.model_copy(update={"settled": settled})


def _describe(effect: PaddingEffect) -> str:
    return f"it adds an error of {effect.error:.2g}, and changes the answer on {effect.changed} of {effect.seeds} seeds"


def _effect(place: int, model_set: ModelSet, seeds: Seeds) -> PaddingEffect | None:
    model = model_set.models[place]
    if model.is_random:
        return None
    count = len(model_set.sample_rows)
    picked = np.linspace(0, count - 1, min(count, _MOST_SEEDS)).astype(np.intp)
    inputs = seeds.take(model_set.sample_rows[picked])
    padded = model.adapter.raw_with_padding(inputs, model.outputs)
    if padded is None:
        return None
    plain = [raw[picked] for raw in model_set.sample_outputs[place]]
    errors = [0.0]
    losses = [0.0]
    for task, output, before, after in zip(model_set.task.parts, model.outputs, plain, padded, strict=True):
        meter = ErrorMeter(task, output, output, like_scales=False)
        meter.add(before, after)
        if error := meter.result():
            errors.append(error.furthest)
        both = np.stack([output.head.scores(raw, model.name) for raw in (before, after)])
        both = both[:, ~np.isnan(both).any(axis=(0, 2))]
        if both.size:
            losses.append(float(np.nan_to_num(model.loss_on(task, output, before).measure(*both).loss).mean()))
    scores = np.stack([model.scores_of(plain, inputs), model.scores_of(padded, inputs)], axis=1)
    changed = model_set.task.judge(scores).found & ~np.isnan(scores[:, 0]).any(axis=1)
    return PaddingEffect(seeds=len(picked), changed=int(changed.sum()), error=max(errors), loss=max(losses))
