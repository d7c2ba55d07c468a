"""Branching on neurons, for a space with many dimensions. The neurons are bounded once, over all of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dxonnx.proofs.base import WITHIN_SLACK
from dxonnx.proofs.networks.bounds import LayerBounds, Linear, ProofTimeout
from dxonnx.proofs.networks.duals import DualAscent, Duals
from dxonnx.proofs.networks.goals import Goal, Unprovable
from dxonnx.proofs.networks.input_splits import NEEDS_BRANCHING
from dxonnx.proofs.networks.relaxations import Relaxation

_VALUES_A_BATCH = 2**17
_FEWEST_A_BATCH = 16
_MOST_A_BATCH = 256
"""A batch holds about so many parts times neurons, within these limits on the parts."""
_STEP_SIZE = 0.4
_ROOT_STEPS = 10
_STEPS = 6
"""A half starts from the choices of the part that it was split from, so it needs fewer steps."""
_LOWER_LINE_SHARE = 0.05
"""What a split gains where the bound uses a neuron's lower line, which is tuned already, as a share of the upper's."""
_NEURONS_TRIED = 4
"""Each split is the best of so many, by the bounds of its halves before they are tuned."""
_LEVELS_TO_JUDGE = 3
"""After so many splits with nothing refuted, their gains tell whether the time can suffice."""
_LEAST_SECONDS_A_PART = 1e-3
"""About what the smallest networks take."""
_MOST_RETRIES = 10
"""Of a part with nothing left to split, in which only the multipliers can still improve."""


@dataclass(frozen=True)
class _Parts:
    """Parts of the space, each with narrower bounds on some neurons. The tables have the layers that the case needs."""

    low: dict[int, Tensor]
    high: dict[int, Tensor]
    choices: dict[int, Tensor]
    multipliers: dict[int, Tensor]
    mix: Tensor
    retries: Tensor

    def __len__(self) -> int:
        return len(self.mix)

    @property
    def neurons(self) -> int:
        return sum(each[0].numel() for each in self.low.values())

    @property
    def tables(self) -> tuple[dict[int, Tensor], ...]:
        return self.low, self.high, self.choices, self.multipliers

    def take(self, rows: Tensor) -> "_Parts":
        low, high, choices, multipliers = ({key: each[rows] for key, each in table.items()} for table in self.tables)
        return _Parts(low, high, choices, multipliers, self.mix[rows], self.retries[rows])

    def narrowed(self, neurons: Tensor, levels: Tensor, is_upper: Tensor) -> "_Parts":
        """Keeps in each part the side of a level that is asked for, in place. Neurons count from 1, over all layers."""
        start = 1
        for number, low in self.low.items():
            is_here = (start <= neurons) & (neurons < start + low[0].numel())
            for ends, is_side in ((low, is_upper), (self.high[number], ~is_upper)):
                own = (is_here & is_side).nonzero()[:, 0]
                ends.view(len(self), -1)[own, neurons[own] - start] = levels[own]
            start += low[0].numel()
        return self

    def __add__(self, other: "_Parts") -> "_Parts":
        pairs = zip(self.tables, other.tables, strict=True)
        low, high, choices, multipliers = ({key: torch.cat([a[key], b[key]]) for key in a} for a, b in pairs)
        return _Parts(
            low, high, choices, multipliers, torch.cat([self.mix, other.mix]), torch.cat([self.retries, other.retries])
        )


def _batch_size(neurons: int) -> int:
    return min(max(_VALUES_A_BATCH // max(neurons, 1), _FEWEST_A_BATCH), _MOST_A_BATCH)


def _fewest_parts(bests: Sequence[float]) -> float:
    """Estimates the parts that a proof needs, from the best margin at each level of splits so far.

    It errs low: later splits gain less, and the other parts need more levels than the best.
    """
    if max(bests) > 0:
        return 0
    gain = (max(bests) - bests[0]) / (len(bests) - 1)
    # Where splits gain nothing at first, they say nothing.
    return float(2 ** min(-bests[0] / gain, 100)) if gain > 0 else 0


class NeuronSplits:
    """Refutes a goal's cases by ever dearer means: plain bounds, tuned bounds, and then branching, case by case."""

    def __init__(self, goal: Goal) -> None:
        self._goal = goal
        self._bounds = LayerBounds(goal.network, goal.space, goal.space.root, goal.deadline, None)
        self._margins = torch.full(goal.rows.shape, -torch.inf, dtype=torch.float64)
        """By how much each condition of each case is known to stay below its limit."""
        self._reached = goal.try_inputs(goal.space.seed[None], torch.zeros(1))[0][0]
        """Each form's greatest value on the inputs that were tried."""

    @property
    def _open(self) -> Tensor:
        return ~(self._margins > 0).any(1)

    @property
    def _hopes(self) -> Tensor:
        """Gives the margins, with minus infinity for a condition that some input meets."""
        return torch.where(self._reached[self._goal.rows] < self._goal.limits, self._margins, -torch.inf)

    def run(self) -> None:
        """Returns once every case is refuted."""
        goal = self._goal
        is_first = torch.arange(goal.rows.shape[1]) == 0
        for conditions in (is_first, ~is_first):
            wanted = self._open[:, None] & conditions & (self._reached[goal.rows] < goal.limits)
            if wanted.any():
                self._margins = self._margins.maximum(goal.margins(self._bounds, goal.space.root, wanted[None])[0][0])
        self._tune_conditions()
        while self._open.any():
            if goal.problem.quick:
                raise Unprovable(NEEDS_BRANCHING)
            hopes, conditions = self._hopes.max(1)
            case = int(torch.where(self._open, hopes, torch.inf).argmin())
            row, limit = goal.rows[case, conditions[case]], goal.limits[case, conditions[case]]
            # To refute a condition on its own closes all the cases that have it.
            shared = (goal.rows == row) & (goal.limits >= limit) & self._open[:, None]
            if hopes[case] > -torch.inf and shared.any(1).sum() > 1:
                if self._branch(row[None], limit[None], torch.ones(1), is_whole_case=False):
                    self._margins[shared] = torch.inf
                continue
            own = slice(goal.lengths[case])
            mix = (torch.arange(goal.lengths[case]) == conditions[case]).double()
            self._branch(goal.rows[case, own], goal.limits[case, own], mix, is_whole_case=True)
            self._margins[case] = torch.inf

    def _tune_conditions(self) -> None:
        """Tunes the bound on each open case's most hopeful condition. Those about the same models go together."""
        goal, bounds = self._goal, self._bounds
        hopes, conditions = self._hopes.max(1, keepdim=True)
        chosen = self._open & (hopes[:, 0] > -torch.inf)
        rows, limits = goal.rows.gather(1, conditions)[chosen, 0], goal.limits.gather(1, conditions)[chosen, 0]
        lowest = limits.new_full((len(goal.forms),), torch.inf).scatter_reduce_(0, rows, limits, "amin")
        rows = rows.unique()
        models = torch.from_numpy(goal.problem.claim.forms)[rows].any(2)
        for group in models.unique(dim=0) if len(rows) else ():
            for own in rows[(models == group).all(1)].split(_batch_size(goal.network.neurons)):
                ascent = DualAscent(
                    goal.network,
                    goal.space,
                    goal.space.root.expand(len(own), -1, -1),
                    goal.forms[own, None],
                    lowest[own, None],
                    bounds.relaxations.__getitem__,
                    bounds.rounding,
                )
                duals = Duals(torch.ones(len(own), 1, dtype=torch.float64))
                best, linear = ascent.climb(duals, _ROOT_STEPS, _STEP_SIZE, goal.deadline)
                self._try(ascent, linear)
                greatest = torch.full_like(lowest, torch.inf).index_copy_(0, own, lowest[own] - best)
                self._margins = self._margins.maximum(goal.limits - greatest[goal.rows])

    def _try(self, ascent: DualAscent, linear: Linear) -> None:
        self._goal.note(linear)
        witnesses = self._goal.space.witnesses(ascent.parts, linear.coefficients)
        self._reached = self._reached.fmax(self._goal.try_inputs(witnesses, linear.rounding)[0].amax(0))

    def _branch(self, rows: Tensor, limits: Tensor, mix: Tensor, is_whole_case: bool) -> bool:
        """Refutes some conditions together, depth first. A part of a case is given up, with False, once it is met."""
        goal = self._goal
        stack = [_Parts({}, {}, {}, {}, mix.double()[None], torch.zeros(1))]
        bests: list[float] = []
        while stack:
            parts = stack.pop()
            batch_size = _batch_size(parts.neurons)
            while stack and len(parts) + len(stack[-1]) <= batch_size:
                parts += stack.pop()
            ascent = self._ascent(parts, goal.forms[rows], limits)
            duals = Duals(parts.mix, parts.choices, parts.multipliers)
            best, linear = ascent.climb(duals, _STEPS if parts.low else _ROOT_STEPS, _STEP_SIZE, goal.deadline)
            self._try(ascent, linear)
            if not is_whole_case and (self._reached[rows] >= limits).all():
                return False
            bests.append(float(best.max()))
            if len(bests) == _LEVELS_TO_JUDGE + 1 and _fewest_parts(bests) * _LEAST_SECONDS_A_PART > goal.deadline.left:
                raise ProofTimeout
            # The part that is furthest from refuted ends on top, since any finding is likeliest there.
            left = best.argsort(descending=True, stable=True)[int((best > 0).sum()) :]
            if len(left):
                halves = self._halves(parts, ascent, linear, left)
                if halves.retries.max() > _MOST_RETRIES:
                    raise Unprovable(WITHIN_SLACK)
                stack += [halves.take(each) for each in torch.arange(len(halves)).split(batch_size)]
        return True

    def _ascent(self, parts: _Parts, forms: Tensor, limits: Tensor) -> DualAscent:
        goal = self._goal
        relaxations: dict[int, Relaxation] = dict(self._bounds.relaxations)
        sides = {}
        for number, low in parts.low.items():
            root, high = relaxations[number], parts.high[number]
            from_below, from_above = (low > root.low).flatten(1), (high < root.high).flatten(1)
            if from_below.any() or from_above.any():
                relaxations[number] = type(root)(low, high)
                sides[number] = from_below, from_above
        inputs = goal.space.root.expand(len(parts), -1, -1)
        forms, limits = forms.expand(len(parts), -1, -1), limits.expand(len(parts), -1)
        return DualAscent(
            goal.network, goal.space, inputs, forms, limits, relaxations.__getitem__, self._bounds.rounding, sides
        )

    def _halves(self, parts: _Parts, ascent: DualAscent, linear: Linear, left: Tensor) -> _Parts:
        """Splits each of the parts `left`. Of the neurons whose lines cost its bound the most, it tries a few."""
        scores, points = [linear.offsets.new_zeros(len(parts), 1)], [linear.offsets.new_zeros(len(parts), 1)]
        for number, pull in linear.pulls.items():
            relaxation = ascent.relaxation(number)
            gaps, at = relaxation.splits()
            scores.append((torch.maximum(-pull, _LOWER_LINE_SHARE * pull + 1e-12)[:, None] * gaps).flatten(1))
            points.append(at.expand(len(parts), -1, -1).flatten(1))
            parts.low.setdefault(number, relaxation.low)
            parts.high.setdefault(number, relaxation.high)
            parts.multipliers.setdefault(number, torch.zeros_like(scores[-1]))
        every = torch.cat(scores, dim=1)[left].nan_to_num()
        best, choices = every.topk(min(_NEURONS_TRIED, every.shape[1]))
        choices *= best > 0
        levels = torch.cat(points, dim=1)[left[:, None], choices]
        both = left.repeat_interleave(2)
        is_upper = torch.arange(len(both)) % 2 == 1
        margins = []
        for chosen, at in zip(choices.T, levels.T, strict=True):
            halves = parts.take(both).narrowed(chosen.repeat_interleave(2), at.repeat_interleave(2), is_upper)
            trial = self._ascent(halves, ascent.forms[0], ascent.limits[0])
            found = trial.climb(Duals(halves.mix, halves.choices, halves.multipliers), 0, 0, self._goal.deadline)[0]
            margins.append(torch.where(chosen > 0, found.view(-1, 2).sum(1), -torch.inf))
        winners = torch.stack(margins, dim=1).argmax(1, keepdim=True)
        chosen, at = (each.gather(1, winners)[:, 0].repeat_interleave(2) for each in (choices, levels))
        # A part with nothing to split goes on as it is, once.
        kept = (chosen > 0) | is_upper
        halves = parts.take(both[kept]).narrowed(chosen[kept], at[kept], is_upper[kept])
        halves.retries.add_(chosen[kept] == 0)
        return halves
