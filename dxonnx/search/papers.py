"""The published strategies, DeepXplore and DLFuzz, on valid inputs."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from dxonnx.criteria.neurons import NeuronCoverage
from dxonnx.inputs.form import Array
from dxonnx.models.activations import Activations
from dxonnx.oracle import ClassOracle
from dxonnx.search.ascents import Guided, Widen
from dxonnx.search.attack import Pass, Slope, Work, lead, one_pass
from dxonnx.search.batch import Slots, choose
from dxonnx.search.ledger import Ledger, Task

_RIVALS, _RIVAL_WEIGHT = 4, 0.5
_STEPS_A_MUTANT, _QUEUE, _NEAR = 5, 4, 0.02


def deepxplore(ledger: Ledger, task: Task) -> Iterator[Pass]:
    yield one_pass(DeepXplore(ledger, task), ledger.context.steps)


def dlfuzz(ledger: Ledger, task: Task) -> Iterator[Pass]:
    """With several models, the seeds take turns at which one is fuzzed."""
    movers = ledger.context.movers

    def by_model(index: Array) -> Iterator[Work]:
        for place, model in enumerate(movers):
            own = index[(index + task.cycle) % len(movers) == place]
            yield Work(DLFuzz(ledger, task, model), own, ledger.context.steps)

    yield by_model


def _direction(slots: Slots) -> Tensor:
    """Up or down at random: a regressor has no class to leave."""
    return slots.streams().signs()


class DeepXplore(Widen):
    """Algorithm 1: lower one model's score for the seed's class, raise the others', and raise a new neuron."""

    momentum = 0.0

    def __init__(self, ledger: Ledger, task: Task) -> None:
        super().__init__(ledger, task)
        self.stride = self.context.settings.step_size

    def prepare(self, slots: Slots) -> None:
        super().prepare(slots)
        movers = torch.tensor([self.models.index(model) for model in self.context.movers], device=self.context.device)
        slots["mover"] = movers[slots.streams().integers(len(movers), 2)[:, 1]]
        slots["direction"] = _direction(slots)

    def slope(self, slots: Slots, x: Tensor) -> Slope:
        scores, term = self.scores(slots, x)
        stacked, oracle = torch.stack(scores, dim=1), self.context.oracle
        if isinstance(oracle, ClassOracle):
            own = stacked.gather(2, slots["reference"][:, None, None].expand(-1, len(scores), 1))[..., 0]
            own = own if oracle.to_class is None else own - stacked[..., oracle.to_class]
        else:
            own = stacked.mean(dim=2) * slots["direction"][:, None]
        is_mover = torch.arange(len(scores), device=x.device) == slots["mover"][:, None]
        objective = (own * torch.where(is_mover, -(self.context.settings.lambda1 or 0.0), 1.0)).sum(dim=1)
        with torch.no_grad():
            gap = oracle.threshold - self.pair_slopes(slots, scores)[1].amax(dim=1)
        return Slope(objective + term, gap)


class DLFuzz(Guided):
    """Raises the next classes and some neurons, lowers the top class, and queues mutants that add coverage."""

    momentum = 0.0
    stays_on_device = False

    def __init__(self, ledger: Ledger, task: Task, model: int) -> None:
        super().__init__(ledger, task, [model])
        self._torch_model = self.context.torch_model(model)
        self._criterion = ledger.guide.criterion(self._torch_model) if ledger.guide and ledger.guide.weight else None
        self.stride = self.context.settings.step_size

    def prepare(self, slots: Slots) -> None:
        super().prepare(slots)
        slots["direction"] = _direction(slots)
        if self._criterion is not None:
            origin = self._torch_model.activations(slots["seeds"], self.context.extras(slots.index), before=True)
            slots["targets"], slots["origin"] = self._choose(origin, slots), origin.before
            slots["queue"] = slots["moves"][:, None].repeat(1, _QUEUE, 1)
            slots["queued"] = torch.zeros_like(slots["age"])

    def _choose(self, activations: Activations, slots: Slots) -> Tensor:
        assert self._criterion is not None
        with torch.no_grad():
            if isinstance(self._criterion, NeuronCoverage):
                return self._criterion.choose_by_rules(activations, self.context.settings.neuron_rules, slots.streams())
            return self._criterion.choose(activations, slots.streams())

    def size(self, slots: Slots) -> Tensor:
        """Small at first, so that the first mutants lie near enough to be queued."""
        return (0.04 * 1.4 ** slots["age"].clamp(max=20)).clamp(max=0.25)

    def slope(self, slots: Slots, x: Tensor) -> Slope:
        extras = self.context.extras(slots.index)
        term: Tensor | float = 0.0
        if self._criterion is None:
            scores = self._torch_model.scores(x, extras)
        else:
            activations = self._torch_model.activations(x, extras, before=True)
            scores = activations.scores
            term = (self.context.settings.lambda2 or 0) * self._criterion.term(activations, slots["targets"])
            self._enqueue(slots, activations, x.detach())
        oracle, own = self.context.oracle, slots["reference"]
        if not isinstance(oracle, ClassOracle):
            moved = scores - own[:, self.models[0]].float()
            reach = oracle.threshold if len(self.context.torch_models) == 1 else 0.0
            return Slope(moved.mean(dim=1) * slots["direction"] + term, reach - moved.abs().amax(dim=1))
        rivals = torch.from_numpy(self.ledger.baseline.rivals[slots.index, self.models[0], :_RIVALS].astype(np.int64))
        objective = (
            _RIVAL_WEIGHT * scores.gather(1, rivals.to(x.device)).sum(dim=1) - scores.gather(1, own[:, None])[:, 0]
        )
        return Slope(objective + term, lead(scores, own) + oracle.threshold)

    @torch.no_grad()
    def _enqueue(self, slots: Slots, activations: Activations, x: Tensor) -> None:
        assert self._criterion is not None
        origin = Activations((), {}, activations.scores)
        origin.before = slots["origin"]
        seeds = slots["seeds"].nan_to_num().flatten(1)
        near = (x.nan_to_num().flatten(1) - seeds).norm(dim=1) < _NEAR * seeds.norm(dim=1)
        joins = self._criterion.update(activations, origin) & near & (slots["age"] > 0) & (slots["queued"] < _QUEUE)
        place = joins[:, None] & (torch.arange(_QUEUE, device=x.device) == slots["queued"][:, None])
        slots["queue"] = torch.where(place[..., None], slots["moves"][:, None], slots["queue"])
        slots["queued"] = slots["queued"] + joins
        self._fresh_targets = self._choose(activations, slots) if self._at_turn(slots).any() else slots["targets"]

    @staticmethod
    def _at_turn(slots: Slots) -> Tensor:
        return slots["age"] % _STEPS_A_MUTANT == _STEPS_A_MUTANT - 1

    def advance(self, slots: Slots) -> None:
        """After a mutant's steps, the next in the queue has its turn. With none left, the climb goes on."""
        super().advance(slots)
        if self._criterion is not None:
            pops = self._at_turn(slots) & (slots["queued"] > 0)
            slots["moves"] = choose(pops, slots["queue"][:, 0], slots["moves"])
            slots["queue"] = choose(pops, slots["queue"].roll(-1, dims=1), slots["queue"])
            slots["queued"] = slots["queued"] - pops.long()
            slots["targets"] = choose(self._at_turn(slots), self._fresh_targets, slots["targets"])
