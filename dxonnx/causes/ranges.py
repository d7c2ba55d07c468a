"""Holds the copy's ranges against the values that the original's tensors take on the seeds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dxonnx.causes.pairing import Pairing
from dxonnx.causes.quantizers import Quantizer, Steps
from dxonnx.events import Listener, Progress
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.model import Model
from dxonnx.models.probes import Probe

_WRONG = 2
"""A range is wrong where it loses this many times as much as one that fits."""
_LARGEST_HALF = float(np.finfo(np.float16).max)


@dataclass(frozen=True, eq=False)
class Recalibration:
    """A range of the copy that doesn't fit the seeds, and the one that does."""

    tensor: str
    """The first of the original's tensors that have this range."""
    quantizer: Quantizer
    before: Steps
    after: Steps
    loss: float
    """The root mean square of what the old range rounds and clips away, over that of the values."""


@dataclass(frozen=True)
class Survey:
    """What the original's values on the seeds show of the copy's ranges."""

    recalibrations: list[Recalibration]
    """For the wrong ranges, the worst first."""
    overflows: dict[str, float]
    """The tensors that the copy holds in halves though they don't fit, with their largest sizes."""


@dataclass
class _Tally:
    """The running range of a tensor's values, and what rounding them to the copy's steps loses."""

    low: float = 0.0
    high: float = 0.0
    count: int = 0
    squares: float = 0.0
    errors: float = 0.0

    def add(self, values: Array, steps: Steps | None) -> None:
        values = values.astype(np.float32, copy=False).ravel()
        if not np.isfinite(values).all():
            values = values[np.isfinite(values)]
        self.low = float(values.min(initial=self.low))
        self.high = float(values.max(initial=self.high))
        if steps:
            with np.errstate(over="ignore"):
                lost = steps.rounded(values) - values
                self.count += int(np.count_nonzero(values))
                self.squares += float(values @ values)
                self.errors += float(lost @ lost)


def survey(pairing: Pairing, original: Model, seeds: Seeds, on_event: Listener) -> Survey:
    """Runs the original on the seeds, and finds the copy's wrong ranges and the halves that overflow."""
    watched = list(_watched(pairing))
    tallies = {key: _Tally() for _, key in watched}
    if watched:
        probe = Probe(original, pairing.original, dict.fromkeys(tensor for tensor, _ in watched))
        for row in range(len(seeds)):
            tensors = probe.tensors(seeds, row)
            for tensor, key in watched:
                tallies[key].add(tensors[tensor], key.steps if isinstance(key, Quantizer) else None)
            on_event(Progress("measuring ranges", row + 1, len(seeds)))
    symmetric = all(each.steps.is_symmetric for each in pairing.quantizers.values() if each.steps)
    first_tensors = {key: tensor for tensor, key in reversed(watched) if isinstance(key, Quantizer)}
    wrong = (_recalibration(tensor, key, tallies[key], symmetric) for key, tensor in first_tensors.items())
    sizes = {key: max(-tally.low, tally.high) for key, tally in tallies.items() if isinstance(key, str)}
    return Survey(
        sorted(filter(None, wrong), key=lambda each: -each.loss),
        {tensor: size for tensor, size in sizes.items() if size > _LARGEST_HALF},
    )


def _watched(pairing: Pairing) -> Iterator[tuple[str, Quantizer | str]]:
    """Yields the original's tensors, each with what it counts towards: a quantizer, or itself if held in halves."""
    for tensor, activation in pairing.activations.items():
        # A range for probabilities says nothing of logits, nor the reverse.
        if pairing.types[tensor].is_float and not any(pairing.endings([tensor])):
            quantizers = dict.fromkeys(pairing.quantizers.get(name) for name in activation.forms)
            yield from ((tensor, each) for each in quantizers if each and each.steps)
            if pairing.halves_of(tensor):
                yield tensor, tensor


def _recalibration(tensor: str, quantizer: Quantizer, tally: _Tally, symmetric: bool) -> Recalibration | None:
    """Gives a better range for a quantizer whose own is wrong.

    A copy whose ranges are all symmetric stays so, since its target may take no others.
    """
    if quantizer.steps is None or not 0 < tally.squares < math.inf:
        return None
    fitted = quantizer.steps.fitted(tally.low, tally.high, symmetric)
    # Rounding to steps of one loses a twelfth, in the mean square. Zero is always exact.
    expected = tally.count * fitted.scale.item() ** 2 / 12
    if not 0 < _WRONG**2 * expected < tally.errors:
        return None
    return Recalibration(tensor, quantizer, quantizer.steps, fitted, math.sqrt(tally.errors / tally.squares))
