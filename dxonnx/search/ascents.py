"""The two gradient attempts of the `boundary` strategy."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from dxonnx.inputs.form import Array
from dxonnx.oracle import ClassOracle, ValueOracle
from dxonnx.search.attack import Ascent, Slope, lead
from dxonnx.search.batch import Slots, choose
from dxonnx.search.ledger import Ledger, Task


class Guided(Ascent):
    """An ascent through some of the models, with their neuron terms where coverage guides."""

    def __init__(self, ledger: Ledger, task: Task, models: list[int]) -> None:
        super().__init__(ledger, task)
        self.models = models
        self.guide = ledger.guide
        self.explore = task.cycle > 0

    @property
    def kind(self) -> Hashable:
        return tuple(self.models)

    def prepare(self, slots: Slots) -> None:
        super().prepare(slots)
        if "restart" in slots.state:
            seeds, streams = slots["seeds"], slots.streams()
            drawn = self.constraint.sample(seeds, streams)
            moves = self.constraint.between(seeds, slots["moves"], drawn, streams.uniform(), streams)
            slots["moves"] = choose(slots["restart"].bool(), moves, slots["moves"])
        for model in self.models if self.guide else ():
            self.guide.aim(self.context.torch_model(model), slots, self.context.extras(slots.index))  # type: ignore[union-attr]

    def scores(self, slots: Slots, x: Tensor) -> tuple[list[Tensor], Tensor | float]:
        """Each model's scores, and the sum of their neuron terms."""
        torch_models, extras = map(self.context.torch_model, self.models), self.context.extras(slots.index)
        if self.guide is None:
            return [torch_model.scores(x, extras) for torch_model in torch_models], 0.0
        scores, terms = zip(
            *(self.guide.scores(torch_model, slots, x, extras) for torch_model in torch_models), strict=True
        )
        return list(scores), sum(terms)


class Cross(Guided):
    """Takes one model across its boundary, towards each row's `rival` class or, for -1, the nearest.

    The others are left out of the graph: most stay where they are, and `onward` deals with those that follow.
    """

    patience = 0.0
    """A row is dropped once its gap is more than this many times its recent progress. 0 never drops one."""

    def __init__(self, ledger: Ledger, task: Task, model: int, report: Callable[[Array, Array], None]) -> None:
        super().__init__(ledger, task, [model])
        self._report = report

    def prepare(self, slots: Slots) -> None:
        super().prepare(slots)
        slots["progress"] = slots.full(0.0)

    def slope(self, slots: Slots, x: Tensor) -> Slope:
        (scores,), term = self.scores(slots, x)
        ahead = lead(scores, slots["reference"], slots["rival"])
        directed = getattr(self.context.oracle, "to_class", None) is not None
        behind = lead(scores, slots["rival"]).neg() if directed else lead(scores.detach(), slots["reference"])
        return Slope(term - (behind if directed else ahead), behind + self.context.oracle.threshold)

    def watch(self, slots: Slots, gap: Tensor) -> None:
        if self.patience:
            gained = (slots["best gap"] - gap).nan_to_num(0, 0).clamp(min=0)
            slots["progress"] = torch.maximum(slots["progress"] / 2, gained)
            slots["hopeless"] = (slots["age"] >= 2) & (gap > self.patience * slots["progress"])
        super().watch(slots, gap)

    def retire(self, slots: Slots, rows: Array) -> None:
        self._report(slots.index[rows], slots["best gap"].cpu().numpy()[rows])


class Widen(Guided):
    """Pushes two models apart: each row's `pair`, by its place in `pairs`, or for -1 the pair furthest apart."""

    def __init__(self, ledger: Ledger, task: Task) -> None:
        context = ledger.context
        super().__init__(ledger, task, [place for place, torch_model in enumerate(context.torch_models) if torch_model])
        own = {model: place for place, model in enumerate(self.models)}
        self.pairs = [
            (own[i], own[j]) for i, j in context.oracle.pairs(len(context.torch_models)) if i in own and j in own
        ]
        if len(context.torch_models) == 1:
            self.pairs = [(0, 1), (1, 0)] if isinstance(context.oracle, ValueOracle) else [(0, 1)]
        elif isinstance(context.oracle, ValueOracle):
            self.pairs = list(dict.fromkeys(self.pairs + [pair[::-1] for pair in self.pairs]))

    def slope(self, slots: Slots, x: Tensor) -> Slope:
        scores, term = self.scores(slots, x)
        objectives, depths = self.pair_slopes(slots, scores)
        pair = depths.detach().argmax(dim=1)
        if "pair" in slots.state:
            pair = torch.where(slots["pair"] < 0, pair, slots["pair"])
        return Slope(
            objectives.gather(1, pair[:, None])[:, 0] + term, self.context.oracle.threshold - depths.amax(dim=1)
        )

    def pair_slopes(self, slots: Slots, scores: list[Tensor]) -> tuple[Tensor, Tensor]:
        """`(batch, pairs)`: what to climb, and how deep the disagreement is."""
        oracle = self.context.oracle
        if isinstance(oracle, ClassOracle):
            each = [self._classes(slots, scores, i, j, oracle.to_class) for i, j in self.pairs]
        else:
            lone = len(self.context.torch_models) == 1
            values = [*scores, slots["reference"][:, 0].float()] if lone else scores
            each = [self._values(slots, values, i, j) for i, j in self.pairs]
        objectives, depths = zip(*each, strict=True)
        return torch.stack(objectives, dim=1), torch.stack(depths, dim=1)

    def _classes(self, slots: Slots, scores: list[Tensor], i: int, j: int, to: int | None) -> tuple[Tensor, Tensor]:
        own = slots["reference"]
        moved = -lead(scores[i], own) if to is None else lead(scores[i], torch.full_like(own, to))
        if len(scores) == 1:
            return moved, moved
        stayed = lead(scores[j], own)
        # Most of the push goes to whichever side is behind, so that the two margins grow together.
        weight = torch.sigmoid((stayed - moved).detach())
        return weight * moved + (1 - weight) * stayed, torch.minimum(moved, stayed)

    def _values(self, slots: Slots, values: list[Tensor], i: int, j: int) -> tuple[Tensor, Tensor]:
        oracle, high, low = self.context.oracle, values[i], values[j]
        gaps = objectives = high - low
        if oracle.target is not None and len(self.models) == len(self.context.torch_models) > 1:
            # The one that is not the target is held where it was.
            held = j if self.models[i] == oracle.target else i
            seed = slots["reference"][:, held].float()
            objectives = (high - seed if held == j else seed - low) - 0.5 * (values[held] - seed).abs()
        if getattr(oracle, "opposite_signs", False):
            one_sided = torch.minimum(high, -low).clamp(max=0.02 * oracle.threshold)
            objectives = objectives + 2 * one_sided
            gaps = torch.where(one_sided > 0, gaps, gaps.clamp(max=oracle.threshold) + one_sided)
        return objectives.amax(dim=1), gaps.amax(dim=1)
