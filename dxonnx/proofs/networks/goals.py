"""A claim in tensors, and the two things that every kind of branching does with it: close cases, and try inputs."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.proofs.base import WITHIN_SLACK, Problem
from dxonnx.proofs.claims import Case
from dxonnx.proofs.networks.bounds import LayerBounds, Linear, bound_outputs, check_time
from dxonnx.proofs.networks.network import Network
from dxonnx.proofs.networks.spaces import space_of

NO_FINDING = "an input meets the linear conditions of a finding, but is none"
_TRIED_A_ROUND = 8
_MOST_ROUNDS_IN_VAIN = 50
"""Once an input is known to meet a case, nothing can be proved. The branching goes on this long as a search."""
_ROWS_A_PASS = 2**22
"""Times the neurons: the coefficients that a pass keeps."""


class Found(Exception):
    """The runtimes have confirmed an input."""

    def __init__(self, values: Array) -> None:
        self.values = values


class Unprovable(Exception):
    """No further branching would help. The message is the reason."""


def padded(cases: Sequence[Case]) -> tuple[Tensor, Tensor]:
    """Gives the cases' rows and limits as `(cases, conditions)`. A shorter case repeats its conditions."""
    longest = max(len(case.rows) for case in cases)
    rows = np.stack([np.resize(case.rows, longest) for case in cases])
    limits = np.stack([np.resize(case.limits, longest) for case in cases])
    return torch.from_numpy(rows).long(), torch.from_numpy(limits)


class Goal:
    """One problem on one network."""

    def __init__(self, network: Network, problem: Problem, cases: Sequence[Case]) -> None:
        self.network = network
        self.problem = problem
        self.deadline = problem.deadline
        self.space = space_of(problem.region)
        self.forms = torch.from_numpy(problem.claim.forms).flatten(1)
        self.lengths = [len(case.rows) for case in cases]
        self.rows, self.limits = padded(cases)
        self.slack = math.inf
        """The least that any bound has allowed for rounding."""
        self._rounds_in_vain = 0

    def margins(self, bounds: LayerBounds, parts: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor, Linear]:
        """Bounds the conditions that `wanted` marks, as `(parts, cases, conditions)`.

        Gives by how much each stays below its limit, with minus infinity for the others. It also gives each one's row
        in the linear bounds, and those.
        """
        owners, cases, conditions = wanted.nonzero().T
        pairs, positions = (owners * len(self.forms) + self.rows[cases, conditions]).unique(return_inverse=True)
        chunks = []
        for chunk in pairs.split(max(_ROWS_A_PASS // max(self.network.neurons, 1), 1)):
            check_time(self.deadline)
            rows, own = -self.forms[chunk % len(self.forms)], chunk // len(self.forms)
            sources, inputs = self.network.sources_of(rows), len(self.space.seed)
            found = bound_outputs(self.network, rows, sources, inputs, bounds.lines.__getitem__, bounds.rounding, own)
            chunks.append((found.coefficients, found.offsets, found.rounding))
        linear = Linear(*(torch.cat(each) for each in zip(*chunks, strict=True)))  # type: ignore[arg-type]
        self.note(linear)
        least = self.space.least(parts[pairs // len(self.forms)], linear.coefficients) + linear.offsets
        margins = torch.full(wanted.shape, -torch.inf, dtype=torch.float64)
        margins[wanted] = (least[positions] + self.limits[cases, conditions]).nan_to_num(-torch.inf)
        rows = torch.zeros(wanted.shape, dtype=torch.long)
        rows[wanted] = positions
        return margins, rows, linear

    def note(self, linear: Linear) -> None:
        """Keeps count of the slack."""
        self.slack = min(self.slack, float(linear.rounding.nan_to_num(math.inf).min()))

    def try_inputs(self, inputs: Tensor, rounding: Tensor) -> tuple[Tensor, Tensor]:
        """Has the runtimes judge those inputs that meet a case, or come within `rounding` of it. Raises `Found`.

        Gives the forms' values, and how far each input is past the limits of its nearest case.
        """
        values = self.network(inputs) @ self.forms.T
        nearness = (values[:, self.rows] - self.limits).amin(2).amax(1)
        near = (nearness >= -rounding.nan_to_num(0, 0)).nonzero()[:, 0]
        if len(near):
            nearest = near[nearness[near].argsort(descending=True, stable=True)[:_TRIED_A_ROUND]]
            if (finding := self.problem.first_finding(inputs[nearest].numpy())) is not None:
                raise Found(finding)
            # The rounding shrinks with the parts, so an input that is merely near may yet be cleared.
            self._rounds_in_vain += bool(nearness.max() >= -self.slack)
            if self._rounds_in_vain > _MOST_ROUNDS_IN_VAIN:
                raise Unprovable(self.reason_for(nearness))
        return values, nearness

    def reason_for(self, nearness: Tensor) -> str:
        """Says why inputs that come this near to a case can't be cleared."""
        return NO_FINDING if nearness.max() > self.slack else WITHIN_SLACK
