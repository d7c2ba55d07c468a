"""Branching on inputs, for a space with few dimensions or few changes. Each part has its neurons bounded anew."""

import heapq
import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from dxonnx.proofs.networks.bounds import LayerBounds, Linear
from dxonnx.proofs.networks.duals import DualAscent, Duals
from dxonnx.proofs.networks.goals import Goal, Unprovable

NEEDS_BRANCHING = "the first bounds don't settle it"
_VALUES_A_BATCH = 2**17
"""Parts times neurons. Fewer leave torch's overhead to take the time."""
_MOST_VALUES_WAITING = 2**25
"""Past this, half a gigabyte, new parts are taken first, so that no more pile up."""
_STEPS = 4
_STEP_SIZE = 0.4
"""A few long steps cost about a third of what bounding the neurons does."""
_SLOPE_SHARE = 0.1
"""How much an input's own slope counts in the choice of a split, beside the looseness that it causes."""


class _Parts(NamedTuple):
    inputs: Tensor
    open: Tensor
    """`(parts, cases)`: those that are yet to be refuted."""
    low: Tensor
    high: Tensor
    """`(parts, neurons)`: the bounds over the part that each was split from."""

    def take(self, rows: Tensor) -> "_Parts":
        return _Parts(*(each[rows] for each in self))


def split_inputs(goal: Goal) -> None:
    """Returns once every case is refuted everywhere. The parts that come nearest to a finding go first."""
    width = goal.network.neurons + len(goal.space.seed) + goal.rows.numel()
    batch_size = max(_VALUES_A_BATCH // width, 1)
    unbounded = torch.full((1, goal.network.neurons), torch.inf, dtype=torch.float64)
    root = _Parts(goal.space.root, torch.ones(1, len(goal.rows), dtype=torch.bool), -unbounded, unbounded)
    order = itertools.count(0, -1)
    queue = [(0.0, next(order), root)]
    waiting = 1
    stuck: list[Tensor] = []
    while queue:
        taken = [heapq.heappop(queue)[2]]
        while queue and sum(len(each.inputs) for each in taken) < batch_size * 0.75:
            taken.append(heapq.heappop(queue)[2])
        batch = _Parts(*map(torch.cat, zip(*taken, strict=True)))
        waiting -= len(batch.inputs)
        children, nearness = _branch(goal, batch, stuck)
        if goal.problem.quick and len(nearness):
            raise Unprovable(NEEDS_BRANCHING)
        waiting += len(nearness)
        for rows in nearness.argsort(descending=True, stable=True).split(batch_size // 4 + 1) if len(nearness) else ():
            priority = -torch.inf if waiting * width > _MOST_VALUES_WAITING else -float(nearness[rows[0]])
            heapq.heappush(queue, (priority, next(order), children.take(rows)))
    if stuck:
        raise Unprovable(goal.reason_for(torch.cat(stuck)))


def _branch(goal: Goal, batch: _Parts, stuck: list[Tensor]) -> tuple[_Parts, Tensor]:
    """Bounds some parts, and gives the halves of those that stay open, with how near each comes to a finding.

    `stuck` gets the nearness of those that are too small to split.
    """
    space = goal.space
    bounds = LayerBounds(goal.network, space, batch.inputs, goal.deadline, (batch.low, batch.high))
    wanted = batch.open[..., None].expand(-1, -1, goal.rows.shape[1])
    margins, rows, plain = goal.margins(bounds, batch.inputs, wanted)
    best = margins.amax(2)
    is_open = batch.open & ~(best > 0)
    left = is_open.any(1).nonzero()[:, 0]
    parts = _Parts(batch.inputs, is_open, *bounds.flat()).take(left)
    if not len(left):
        return parts, left.double()
    # Only each part's hardest case is worked on. The others get their turn in its halves.
    cases = torch.where(is_open, best, torch.inf)[left].argmin(1)
    refuted, linear = _climb(goal, bounds, left, parts.inputs, cases, margins[left, cases])
    nearness = goal.try_inputs(space.witnesses(parts.inputs, linear.coefficients), linear.rounding)[1].nan_to_num()

    own = rows[left, cases].T
    cuts = [*zip(plain.coefficients[own], plain.offsets[own] + goal.limits[cases].T, strict=True)]
    inputs = parts.inputs
    for coefficients, offsets in [(linear.coefficients, linear.offsets), *cuts]:
        refuted |= space.least(inputs, coefficients) + offsets > 0
        inputs = space.cut(inputs, coefficients, offsets)
    # What is cut off is clear of one case, and may hold another.
    is_last = (parts.open.sum(1) == 1).reshape(-1, *[1] * (inputs.ndim - 1))
    inputs = torch.where(is_last, inputs, parts.inputs)
    parts.open[torch.arange(len(left)), cases] = ~refuted

    kept = parts.open.any(1)
    can_split = space.can_split(inputs)
    # A part that has shrunk to a point, or has lost a case, is worth bounding again.
    again = kept & ~can_split & (refuted | (inputs != parts.inputs).flatten(1).any(1))
    if (lost := kept & ~can_split & ~again).any():
        stuck.append(nearness[lost])
    kept &= can_split
    blame = _blame(bounds, left, linear, *space.ends(parts.inputs), *space.ends(inputs))
    halves = space.split(inputs[kept], linear.coefficients[kept], blame[kept])
    parents = torch.cat([kept.nonzero()[:, 0].repeat(2), again.nonzero()[:, 0]])
    return parts.take(parents)._replace(inputs=torch.cat([halves, inputs[again]])), nearness[parents]


def _climb(
    goal: Goal, bounds: LayerBounds, left: Tensor, inputs: Tensor, cases: Tensor, margins: Tensor
) -> tuple[Tensor, Linear]:
    """Tunes the bound on one case in each of the parts `left`, from the condition that is nearest to being refuted."""
    relaxations = {number: type(each)(each.low[left], each.high[left]) for number, each in bounds.relaxations.items()}
    rounding = {number: each[left] for number, each in bounds.rounding.items()}
    forms, limits = goal.forms[goal.rows[cases]], goal.limits[cases]
    ascent = DualAscent(goal.network, goal.space, inputs, forms, limits, relaxations.__getitem__, rounding)
    mix = torch.zeros_like(limits).scatter_(1, margins.argmax(1, keepdim=True), 1.0)
    best, linear = ascent.climb(Duals(mix), _STEPS, _STEP_SIZE, goal.deadline)
    goal.note(linear)
    return best > 0, linear


def _blame(
    bounds: LayerBounds, left: Tensor, linear: Linear, low: Tensor, high: Tensor, cut_low: Tensor, cut_high: Tensor
) -> Tensor:
    """Shares out each neuron's part in the bound's looseness among the inputs, by how far each moves the neuron."""
    blame = low.new_zeros(len(bounds.rounding[1]), low.shape[1])
    for number, owners, neurons, shares in bounds.influences:
        if number in linear.pulls:
            gaps = bounds.relaxations[number].splits()[0]
            pulls = torch.zeros_like(gaps[:, 0]).index_copy_(0, left, linear.pulls[number].abs())
            blame.index_add_(0, owners, (gaps * pulls[:, None]).flatten(1)[owners, neurons, None] * shares)
    blame = blame[left] + _SLOPE_SHARE * linear.coefficients.abs() * (high - low)
    return blame * ((cut_high - cut_low) / (high - low)).nan_to_num()
