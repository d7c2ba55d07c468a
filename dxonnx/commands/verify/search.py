"""Looks for a counterexample before any bound is tried: random inputs, and signed gradient steps from the best."""

from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from dxonnx.commands.verify.subject import FlatModel, speaks_of_inputs
from dxonnx.commands.verify.vnnlib import Query
from dxonnx.converters import TorchGraph, to_torch
from dxonnx.converters.graph.batches import MISFITS
from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.proofs.base import Deadline
from dxonnx.proofs.networks.goals import padded

_VALUES_A_BATCH = 2**17
_FEWEST_STARTS = 4
_MOST_STARTS = 256
_DRAWS_A_START = 16
_STEPS = 40
_FIRST_STEP = 0.25
_LAST_STEP = 0.002
"""As shares of each input's range."""
_TRIED = 4
"""After the last step, the runtime is asked about this many of the nearest, whatever torch says of them."""


class Falsifier:
    """Draws from one generator with a fixed seed, so a command gives the same counterexample each time."""

    def __init__(self, subject: FlatModel, deadline: Deadline) -> None:
        self._subject = subject
        self._deadline = deadline
        self._generator = torch.Generator().manual_seed(0)
        self._graph: TorchGraph | None = None
        with suppress(ModelError):
            self._graph = to_torch(subject.file.for_torch())

    def round(self, query: Query) -> Array | None:
        """Tries fresh starts, and gives a counterexample that the runtime has confirmed, if it finds one."""
        low, high = torch.from_numpy(query.low), torch.from_numpy(query.high)
        width = len(low) + sum(map(len, query.cases))
        count = min(max(_VALUES_A_BATCH // width, _FEWEST_STARTS), _MOST_STARTS)
        if self._graph is not None and all(query.cases):
            try:
                with torch.inference_mode(False):
                    return self._climb(query, low, high, count)
            except (*MISFITS, ModelError):
                # The runtime runs this model, so a failure of its torch form costs only the gradients.
                self._graph = None
        for inputs in self._draw(low, high, count * _DRAWS_A_START).split(_TRIED):
            found = self._subject.first_counterexample(query, inputs.numpy())
            if found is not None or self._deadline.passed:
                return found
        return None

    def _draw(self, low: Tensor, high: Tensor, count: int) -> Tensor:
        """Draws inputs, with a fifth of their values on an end, where a network's extremes often lie."""
        shares = torch.rand(count, len(low), generator=self._generator, dtype=torch.float64) * 1.25 - 0.125
        shares[0] = 0.5
        return low + shares.clamp(0, 1) * (high - low)

    def _climb(self, query: Query, low: Tensor, high: Tensor, count: int) -> Array | None:
        with_inputs = speaks_of_inputs([query])
        claim = self._subject.claim(query.cases, with_inputs)
        forms = torch.from_numpy(claim.forms[:, 0])
        rows, limits = padded(claim.cases)

        def nearness(inputs: Tensor) -> Tensor:
            """Gives `(batch, cases)`, which is positive where an input meets a case."""
            values = torch.cat([self._outputs(inputs), inputs], 1) if with_inputs else self._outputs(inputs)
            return ((values @ forms.T)[:, rows] - limits).amin(2).nan_to_num(-torch.inf)

        drawn = self._draw(low, high, count * (_DRAWS_A_START if count == _MOST_STARTS else 1))
        with torch.no_grad():
            near = torch.cat([nearness(each) for each in drawn.split(count)])
        # The nearest cases share the starts, and each takes the inputs that come nearest to it.
        aims = near.amax(0).argsort(descending=True, stable=True)[:count]
        ranks = torch.arange(count) // len(aims)
        aims = aims.repeat(count)[:count]
        inputs = drawn[near[:, aims].argsort(dim=0, descending=True, stable=True)[ranks, torch.arange(count)]]
        for step, size in enumerate(np.geomspace(_FIRST_STEP, _LAST_STEP, _STEPS), 1):
            with torch.enable_grad():
                near = nearness(inputs.requires_grad_())
                (gradient,) = torch.autograd.grad(near[torch.arange(count), aims].sum(), inputs)
            inputs = inputs.detach()
            values, nearest = near.detach().amax(1).topk(_TRIED)
            is_last = step == _STEPS or self._deadline.passed
            found = self._subject.first_counterexample(query, inputs[nearest[(values >= 0) | is_last]].numpy())
            if found is not None or is_last:
                return found
            inputs = (inputs + size * (high - low) * gradient.nan_to_num().sign()).clamp(low, high)
        return None

    def _outputs(self, inputs: Tensor) -> Tensor:
        assert self._graph is not None
        tensors = self._subject.tensors(inputs)
        results = self._graph.run([tensors[name] for name in self._graph.input_names], self._subject.output_names)
        return torch.cat([each.reshape(len(inputs), -1) for each in results], dim=1).double()
