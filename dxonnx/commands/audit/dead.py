"""Dead parts: neurons that never fire in a model, and did in its predecessor."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch

from dxonnx.commands.audit.check import Check
from dxonnx.commands.audit.records import Hypothesis
from dxonnx.inputs.form import Array
from dxonnx.models.torch_model import TorchModel
from dxonnx.text import some

_MOST_SEEDS = (500, 50)
_SEEDS_A_BATCH = (64, 4)
"""Both are for small and for large inputs."""
_LEAST_CORRELATION = 0.7
"""Between the same neuron of two models, for the median one. After another training from scratch it is near 0."""
_BUSY = 0.9
"""Only a neuron that fired on this share of the seeds is missed. Further training silences rarer ones by itself."""


class DeadCheck(Check):
    """Reads the neurons from the models' torch forms, which have been checked against their runtimes.

    A neuron *fires* on an input where it leaves the one value that it rests at: 0 behind a ReLU, or its bias.
    """

    kind = "dead"
    limit = 0.75
    nothing_found = "Every neuron that was busy in the predecessor still fires."

    def _extremes(self, model: TorchModel, rows: Array) -> Array:
        """Gives `(2, rows, neurons)`: each neuron's lowest and highest value on each seed."""
        parts = []
        size = _SEEDS_A_BATCH[self.examination.is_heavy]
        for batch in (rows[start : start + size] for start in range(0, len(rows), size)):
            self.examination.check_time()
            with torch.no_grad():
                activations = model.activations(model.tensor(self.seeds.take(batch)), self.seeds.take_extras(batch))
            layers = [activations.values(layer) for layer in model.layers]
            parts.append(torch.cat([torch.stack([x.amin(dim=(1, 3)), x.amax(dim=(1, 3))]) for x in layers], dim=2))
        return torch.cat(parts, dim=1).numpy()

    def _fires(self, model: TorchModel, rows: Array) -> Array:
        """Gives `(rows, neurons)`: whether each neuron fires on each seed."""
        extremes = self._extremes(model, rows)
        return np.asarray((extremes != extremes[0].min(axis=0)).any(axis=0))

    @cached_property
    def _pair(self) -> tuple[TorchModel, TorchModel] | None:
        """The torch forms of the model and of the first reference whose neurons are the same ones."""
        forms = self.examination.torch_models
        own = forms.get(self.model)
        rows = self.examination.counting[: _MOST_SEEDS[True]]
        for other in filter(None, map(forms.get, self.references)):
            if own and own.layers and [x.neurons for x in own.layers] == [x.neurons for x in other.layers]:
                first, second = (x - x.mean(axis=0) for x in (self._extremes(form, rows)[1] for form in (own, other)))
                spreads = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
                correlations = (first * second).sum(axis=0)[spreads > 0] / spreads[spreads > 0]
                if len(correlations) and np.median(correlations) >= _LEAST_CORRELATION:
                    return own, other
        return None

    def propose(self) -> Iterator[Hypothesis]:
        if self._pair is None:
            self.applies = False
            self.nothing_found = "No reference is a predecessor with the same neurons, so there are none to compare."
            return
        rows = self.examination.choosing[: _MOST_SEEDS[self.examination.is_heavy]]
        own, theirs = (self._fires(form, rows) for form in self._pair)
        is_dead = ~own.any(axis=0) & (theirs.mean(axis=0) >= _BUSY)
        neurons = {name: np.flatnonzero(is_dead[span]).tolist() for name, span in self._spans().items()}
        if is_dead.any():
            yield Hypothesis(kind="dead", neurons={name: indexes for name, indexes in neurons.items() if indexes})

    def _spans(self) -> dict[str, slice]:
        """Gives where each layer with weights lies among all the neurons. A pool only hands a dead one on."""
        layers = self._pair[0].layers if self._pair else []
        ends = np.cumsum([layer.neurons for layer in layers]).tolist()
        return {x.name: slice(end - x.neurons, end) for x, end in zip(layers, ends, strict=True) if x.weighted}

    def count(self, hypothesis: Hypothesis, rows: Array) -> tuple[Array, Array, Array]:
        spans = self._spans()
        named = hypothesis.neurons or {}
        if self._pair is None or not spans.keys() >= named.keys():
            return rows[:0], np.zeros(0, bool), np.zeros(0, bool)
        rows = rows[: _MOST_SEEDS[self.examination.is_heavy]]
        neurons = [spans[name].start + index for name, indexes in named.items() for index in indexes]
        hits, reference_hits = (np.asarray(~self._fires(form, rows)[:, neurons].all(axis=1)) for form in self._pair)
        return rows, hits, reference_hits

    def describe(self, hypothesis: Hypothesis, share: str, reference_share: str) -> str:
        assert self._pair is not None
        layers = (hypothesis.neurons or {}).items()
        names = [f"neuron {index} of the layer {name}" for name, indexes in layers for index in indexes]
        silent = f"it is silent on {share}, and in {self._pair[1].name} on {reference_share}"
        return f"{self.model.name} has a dead part, {some(names)}: {silent}"
