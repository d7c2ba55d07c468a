"""Hands a property's queries to the bounds on networks."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from scipy.special import log_softmax, softmax

from dxonnx.commands.verify.subject import FlatModel, speaks_of_inputs
from dxonnx.commands.verify.vnnlib import Cases, Inequality, Query, all_of
from dxonnx.proofs.base import Deadline, Outcome, Problem
from dxonnx.proofs.errors import NotCovered
from dxonnx.proofs.networks.affine import Affine
from dxonnx.proofs.networks.reader import NetworkReader
from dxonnx.proofs.networks.solver import check_reading, decide, reading
from dxonnx.proofs.regions import SeedRegion

_SOFTMAXES = {"Softmax": softmax, "LogSoftmax": log_softmax}
_PROBES = 8
_WIDEST_GAP = 80.0
"""Between two logits. A probability underflows soon after, and then ties with others whatever the logits say."""
_SOFTMAX_ROUNDING = 2e-5
"""The relative error of a float32 probability, up to that gap."""


class QueryProver:
    """Reads the model as a network, up to any final softmax. Raises `NotCovered` if it is none."""

    def __init__(self, subject: FlatModel, queries: Sequence[Query]) -> None:
        file = subject.file
        if file.has_halves or subject.runtime.setup.precision not in ("f32", "f64"):
            raise NotCovered(f"{file.name} computes in fewer than 32 bits")
        self._subject = subject
        self._with_inputs = speaks_of_inputs(queries)
        # The runtime gets a real input rounded to its floats.
        flat = Affine.of(0, (subject.inputs,)).scaled(1.0, roundings=1)
        fed = {name: flat.picked(indexes) for name, indexes in subject.tensors(flat.indexes).items()}
        reader = NetworkReader()
        with reading(file) as graph:
            names = subject.output_names
            last = graph.index.producers.get(
                graph.index.source(names[0], ("Identity", "Reshape", "Flatten", "Squeeze"))
            )
            self._ending = last.kind if last and last.kind in _SOFTMAXES and len(names) == 1 else None
            outputs = reader.read(graph, fed, last.inputs if last and self._ending else names)
            if last and self._ending and outputs[0].shape[last.attributes.get("axis", -1)] != subject.outputs:
                raise NotCovered("has a softmax over a part of its output")
            self._network = reader.network(Affine.joined([*outputs, flat] if self._with_inputs else outputs))
        first = queries[0]
        shares = np.random.default_rng(0).random((_PROBES, subject.inputs))
        reach = np.maximum(-first.low, first.high).clip(min=1)
        # Inputs far outside the box wake the neurons that are dead in most of it.
        for probes in (first.low + shares * (first.high - first.low), (4 * shares - 2) * reach):
            own = self._network(torch.from_numpy(probes)).numpy()[:, : subject.outputs]
            own = _SOFTMAXES[self._ending](own, axis=1) if self._ending else own
            check_reading(file.name, own, np.stack([subject.run(each) for each in probes]))

    def solve(self, query: Query, deadline: Deadline) -> Outcome:
        """Decides one query."""
        subject = self._subject
        region = SeedRegion((query.low + query.high) / 2, query.low, query.high, np.zeros(subject.inputs))
        claim = subject.claim(self._on_logits(query.cases) if self._ending else query.cases, self._with_inputs)
        return decide(self._network, Problem(region, claim, partial(subject.first_counterexample, query), deadline))

    def _on_logits(self, cases: Cases) -> Cases:
        """Gives cases about the logits, one of which is met wherever one of `cases` is."""
        try:
            rewritten = [each for case in cases for each in all_of(map(self._implied, case))]
        except OverflowError:
            raise NotCovered("the conditions on the softmax come to too many cases") from None
        inequalities = (each for case in cases for each in case)
        behind = {
            index for each in inequalities for (side, index), weight in each.weights if side == "Y" and weight < 0
        }
        classes = range(self._subject.outputs)
        return rewritten + [
            [_lead(other, own, _WIDEST_GAP)] for own in sorted(behind) for other in classes if other != own
        ]

    def _implied(self, inequality: Inequality) -> Cases:
        """Gives what follows for the logits from one condition on the softmax. It may be nothing."""
        is_log = self._ending == "LogSoftmax"
        match sorted(inequality.weights, key=lambda each: -each[1]):
            case weights if all(side == "X" for (side, _), _ in weights):
                return [[inequality]]
            case [(("Y", ahead), up), (("Y", behind), down)] if up == -down and (is_log or inequality.limit >= 0):
                least = inequality.limit / up if is_log else 0.0
                return [[_lead(ahead, behind, least - _SOFTMAX_ROUNDING * (1 + abs(least)))]]
            case [(("Y", own), weight)] if self._subject.outputs > 1:
                limit = inequality.limit / weight
                share = (math.exp(min(limit, 1)) if is_log else limit) * (1 - math.copysign(_SOFTMAX_ROUNDING, weight))
                if math.exp(-_WIDEST_GAP) < share < 1:
                    odds = math.log(share / (1 - share))
                    others = [other for other in range(self._subject.outputs) if other != own]
                    if weight > 0:
                        return [[_lead(own, other, odds) for other in others]]
                    return [[_lead(other, own, -odds - math.log(len(others)))] for other in others]
                if (share >= 1) if weight > 0 else (share < 0):
                    return []
        return [[]]


def _lead(ahead: int, behind: int, least: float) -> Inequality:
    return Inequality(((("Y", ahead), 1.0), (("Y", behind), -1.0)), least)
