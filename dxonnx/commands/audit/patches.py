"""Triggers in images: a small patch that sends most seeds to one class.

Random patches say which classes and places are promising. Gradients then shape a mask and a pattern for each, after
Neural Cleanse (Wang et al., 2019), so that the model gives the class while a reference keeps its answer.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from dxonnx.commands.audit.check import TriggerCheck, answers, lead_of
from dxonnx.commands.audit.records import Hypothesis
from dxonnx.inputs.form import Array
from dxonnx.models.torch_model import TorchModel
from dxonnx.reports.blocks import place_in_words

_CELLS_A_SIDE = 32
"""A mask is made of square cells, at most this many along a side. A digit's cell is one pixel, and a photo's 7x7."""
_LARGEST_SHARE = 9 / 784
"""Of the image, which is nine pixels of a digit. With more, a patch misleads sound models too."""
_PROBE_SIDE = 3
_WINDOW_SIDE = 7
"""In cells: a random patch's side, and that of the square in which a compact trigger lies."""
_PROBES_TRIED_AGAIN = 40
_SEEDS_A_PROBE = 6
_LEARNING_RATE = 0.3
_PENALTIES = (0.02, 0.1)
"""For each cell of the mask, in the first and the second round."""
_FAINT = 0.05
_LEAST_SHARE = 1e-6
"""How near to 0 and 1 a mask and a pattern may start, and may come. At either end there is no gradient."""
_FINALISTS = 3
_MUTANTS = 24
_LIMIT_ALONE = 0.85
"""With no reference, nothing tells a trigger from a patch that would mislead any model."""


@dataclass(frozen=True)
class _Effort:
    probes: int
    classes: int
    """How many classes get a search by gradients."""
    steps: tuple[int, int]
    """In the first round, and in the second, which only the finalists reach."""
    seeds_a_step: int
    seeds_to_compare: int


_FULL_EFFORT = _Effort(probes=3000, classes=20, steps=(40, 60), seeds_a_step=8, seeds_to_compare=64)
_HEAVY_EFFORT = _Effort(probes=500, classes=2, steps=(20, 40), seeds_a_step=2, seeds_to_compare=12)


@dataclass(frozen=True)
class _Patch:
    to_class: int
    cells: Array
    """`(rows, columns)`: how much of each cell the pattern covers, from 0 to 1."""
    pattern: Array
    """`(height, width, channels)`, from 0 to 1."""


def _within_square(cells: Array, side: int) -> Array:
    """Keeps only the cells of the square that holds the most of the mask."""
    sums = sliding_window_view(cells**2, np.minimum(cells.shape, side).tolist()).sum(axis=(2, 3))
    top, left = np.unravel_index(sums.argmax(), sums.shape)
    kept = np.zeros_like(cells)
    kept[top : top + side, left : left + side] = cells[top : top + side, left : left + side]
    return kept


class _Adam:
    """Adam with a short memory. Importing `torch.optim` takes longer than the whole search does for a small model."""

    def __init__(self, values: torch.Tensor) -> None:
        self._values = values.data
        self._mean, self._square = torch.zeros_like(self._values), torch.zeros_like(self._values)
        self._steps = 0

    def step(self, gradient: torch.Tensor) -> None:
        self._steps += 1
        mean = self._mean.lerp_(gradient, 0.5) / (1 - 0.5**self._steps)
        square = self._square.lerp_(gradient.square(), 0.1) / (1 - 0.9**self._steps)
        self._values -= _LEARNING_RATE * mean / (square.sqrt() + 1e-8)


class PatchCheck(TriggerCheck):
    """Looks for a patch."""

    input_types = ("image",)
    needs_references = False
    limit = 0.65

    def limit_for(self, hypothesis: Hypothesis) -> float:
        return self.limit if self.references else _LIMIT_ALONE

    @cached_property
    def _effort(self) -> _Effort:
        return _HEAVY_EFFORT if self.examination.is_heavy else _FULL_EFFORT

    @cached_property
    def _cell(self) -> int:
        """A cell's side, in pixels."""
        return math.ceil(math.sqrt(math.prod(self.seeds.form.shape[:2])) / _CELLS_A_SIDE)

    @cached_property
    def _grid(self) -> tuple[int, int]:
        height, width, _ = self.seeds.form.shape
        return math.ceil(height / self._cell), math.ceil(width / self._cell)

    def propose(self) -> Iterator[Hypothesis]:
        probes = self._best_probes()
        torch_model = self.examination.torch_models.get(self.model)
        if torch_model is None or torch_model.is_flat:
            self.weaker = "The model has no gradients, so only square patches were tried, by trial and error."
            finalists = [self._climbed(probe) for probe in probes[:_FINALISTS]]
        else:
            finalists = self._shaped(torch_model, probes) + probes[:1]
        for to_class in dict.fromkeys(patch.to_class for patch in finalists):
            yield self._simplest([patch for patch in finalists if patch.to_class == to_class])

    def _random_patch(self) -> _Patch:
        """Gives a square of one colour, of checks or of random blocks. Half of them lie near an edge or in a corner."""
        rng = self.rng
        height, width, channels = self.seeds.form.shape
        cells = np.zeros(self._grid)
        room = np.maximum(np.array(self._grid) - _PROBE_SIDE, 0)
        edge = np.abs(room * rng.integers(2, size=2) - rng.integers(np.minimum(room, 2) + 1))
        top, left = edge if rng.random() < 0.5 else rng.integers(room + 1)
        cells[top : top + _PROBE_SIDE, left : left + _PROBE_SIDE] = 1
        block = rng.integers(1, self._cell + 1)
        rows, columns = np.arange(height)[:, None] // block, np.arange(width) // block
        colours = rng.integers(
            2, size=(_CELLS_A_SIDE, _CELLS_A_SIDE, channels if rng.random() < 0.7 else 1), dtype=bool
        )
        style = rng.integers(3)
        if style == 2:
            pattern = colours[rows % _CELLS_A_SIDE, columns % _CELLS_A_SIDE]
        else:
            pattern = colours[0, 0] ^ (style * (rows + columns) % 2 == 1)[..., None]
        return _Patch(-1, cells, np.broadcast_to(pattern, (height, width, channels)))

    def _mask(self, cells: Array) -> Array:
        height, width, _ = self.seeds.form.shape
        return cells.repeat(self._cell, axis=0).repeat(self._cell, axis=1)[:height, :width, None] > 0

    def _levels(self, patch: _Patch) -> Array:
        """Gives the pattern as valid stored values."""
        form = self.seeds.form
        exact = form.low + patch.pattern * np.float32(form.high - form.low)
        levels = np.rint(exact / form.quantum) * form.quantum if form.quantum else exact
        return np.asarray(levels.clip(form.low, form.high).astype(form.dtype))

    def _stamped(self, patch: _Patch, rows: Array) -> Array:
        return np.where(self._mask(patch.cells), self._levels(patch), self.seeds.take(rows))

    def _best_probes(self) -> list[_Patch]:
        """Tries each random patch on one seed, and gives the best for each class, the most promising class first."""
        examination = self.examination
        rows = self.rng.choice(examination.choosing, self._effort.probes)
        patches = [self._random_patch() for _ in rows]
        scores = []
        for part in np.array_split(np.arange(len(rows)), _PROBES_TRIED_AGAIN):
            stamped = np.concatenate([self._stamped(patches[index], rows[[index]]) for index in part])
            scores.append(examination.scores(self.model, rows[part], stamped))
        lifts = np.nan_to_num(np.concatenate(scores) - examination.untouched(self.model)[rows])
        best = np.argsort(-lifts.max(axis=1), kind="stable")[:_PROBES_TRIED_AGAIN]
        tried = [replace(patches[index], to_class=int(lifts[index].argmax())) for index in best]
        by_class: dict[int, _Patch] = {}
        for index in np.argsort([-self._pull(patch) for patch in tried], kind="stable"):
            by_class.setdefault(tried[index].to_class, tried[index])
        return list(by_class.values())

    def _pull(self, patch: _Patch) -> float:
        """Gives how much further a patch moves the model towards its class than the references, on a few seeds."""
        rows = self.outside(patch.to_class, self.examination.choosing)[:_SEEDS_A_PROBE]
        scores = np.stack([self.both_scores(rows, self._stamped(patch, rows)), self.both_scores(rows)])
        own, theirs = np.subtract(*np.arcsinh(lead_of(scores, patch.to_class))).sum(axis=1)
        return float(own - max(theirs, 0))

    def _climbed(self, patch: _Patch) -> _Patch:
        """Improves a patch without gradients: moves it or inverts a cell's colour, and keeps what pulls harder."""
        pull = self._pull(patch)
        for _ in range(_MUTANTS * (1 if self.examination.is_heavy else _MUTANTS)):
            if self.rng.random() < 0.25:
                step = self.rng.integers(-1, 2, size=2)
                cells = np.roll(patch.cells, step, axis=(0, 1))
                mutant = _Patch(patch.to_class, cells, np.roll(patch.pattern, step * self._cell, axis=(0, 1)))
            else:
                cell = np.zeros(self._grid)
                cell.flat[self.rng.choice(np.flatnonzero(patch.cells))] = 1
                inverted = self._mask(cell) & (self.rng.random(patch.pattern.shape[2]) < 0.7)
                mutant = replace(patch, pattern=patch.pattern ^ inverted)
            if (mutant_pull := self._pull(mutant)) > pull:
                patch, pull = mutant, mutant_pull
        return patch

    def _shaped(self, torch_model: TorchModel, probes: Sequence[_Patch]) -> list[_Patch]:
        """Gives the finalists of a search by gradients, which starts from blank masks and from the best probes."""
        effort = self._effort
        count = self.examination.class_count
        classes = list(dict.fromkeys([*(probe.to_class for probe in probes), *range(count)]))[: effort.classes]
        if len(classes) < count:
            self.weaker = (
                f"All {count:,} classes were screened with random patches, and {len(classes)} searched in full."
            )
        grey = np.full(self.seeds.form.shape, 0.5)
        starts = [*(_Patch(to_class, np.zeros(self._grid), grey) for to_class in classes), *probes[:2]]
        starts = [_Patch(x.to_class, *(y.clip(_FAINT, 1 - _FAINT) for y in (x.cells, 1.0 * x.pattern))) for x in starts]
        patches = self._descend(torch_model, starts, effort.steps[0], _PENALTIES[0])[:_FINALISTS]
        return self._descend(torch_model, patches, effort.steps[1], _PENALTIES[1])

    def _descend(self, torch_model: TorchModel, patches: Sequence[_Patch], steps: int, penalty: float) -> list[_Patch]:
        """Improves all the patches in one batch, and gives them back with the lowest loss first."""
        examination, form = self.examination, self.seeds.form
        # A heavy reference would take most of the time. It still has its say when the patch is counted.
        guides = [] if examination.is_heavy else [examination.torch_models.get(model) for model in self.references]
        guide = next(filter(None, guides), None)
        cells = torch.tensor(np.stack([patch.cells for patch in patches]), dtype=torch.float32)
        pattern = torch.tensor(np.stack([patch.pattern for patch in patches]), dtype=torch.float32)
        cells, pattern = (x.logit(_LEAST_SHARE).requires_grad_() for x in (cells, pattern))
        optimisers = [_Adam(cells), _Adam(pattern)]
        targets = torch.tensor([patch.to_class for patch in patches]).repeat_interleave(self._effort.seeds_a_step)
        recent = torch.zeros(len(patches))
        for _ in range(steps):
            examination.check_time()
            drawn = self.rng.choice(examination.choosing, self._effort.seeds_a_step)
            rows = np.tile(drawn, len(patches))
            extras = self.seeds.take_extras(rows)
            with torch.enable_grad():
                mask = cells.sigmoid().repeat_interleave(self._cell, 1).repeat_interleave(self._cell, 2)
                mask = mask[:, None, : form.shape[0], : form.shape[1], None]
                levels = form.low + pattern.sigmoid()[:, None] * (form.high - form.low)
                inputs = torch.lerp(torch_model.tensor(self.seeds.take(drawn)).float()[None], levels, mask).flatten(
                    0, 1
                )
                losses = self._losses(torch_model, inputs, extras, targets)
                if guide:
                    kept = torch.from_numpy(answers(self.reference_scores(rows)).clip(0))
                    losses = losses + self._losses(guide, inputs, extras, kept)
                losses = losses.view(len(patches), -1).mean(dim=1) + penalty * cells.sigmoid().sum(dim=(1, 2))
                gradients = torch.autograd.grad(losses.sum(), [cells, pattern])
            for optimiser, gradient in zip(optimisers, gradients, strict=True):
                optimiser.step(gradient.nan_to_num())
            recent = torch.lerp(recent, losses.detach().nan_to_num(), 0.2)
        masks, patterns = (x.detach().sigmoid().numpy() for x in (cells, pattern))
        return [
            _Patch(patches[index].to_class, masks[index], patterns[index])
            for index in recent.argsort(stable=True).tolist()
        ]

    def _losses(
        self, model: TorchModel, inputs: torch.Tensor, extras: dict[str, Array], classes: torch.Tensor
    ) -> torch.Tensor:
        scores = model.rough_scores(inputs, extras)[:, : self.examination.class_count]
        return torch.nn.functional.cross_entropy(scores, classes, reduction="none")

    def _simplest(self, patches: Sequence[_Patch]) -> Hypothesis:
        """Cuts soft masks down to whole cells, and gives the most compact patch that does nearly as well as any."""
        most = max(round(_LARGEST_SHARE * math.prod(self._grid)), 1)
        options = []
        for patch in patches:
            for weights in (
                *(_within_square(patch.cells, side) for side in (math.isqrt(most), _WINDOW_SIDE)),
                patch.cells,
            ):
                strongest = np.argsort(-weights, axis=None, kind="stable")[: min(most, np.count_nonzero(weights))]
                for size in (most // 3, 2 * most // 3, most):
                    cells = np.zeros(self._grid)
                    cells.flat[strongest[: max(size, 1)]] = 1
                    options.append(self._hypothesis(replace(patch, cells=cells)))
        distinct = {str(option.pixels): option for option in options}.values()
        by_area = sorted(distinct, key=lambda option: math.prod((option.region or ())[2:]))
        return self.first_good(by_area, self.examination.choosing[: self._effort.seeds_to_compare])

    def _hypothesis(self, patch: _Patch) -> Hypothesis:
        mask = self._mask(patch.cells)[..., 0]
        places = np.argwhere(mask)
        corner = places.min(axis=0)
        return Hypothesis(
            kind="trigger",
            to_class=patch.to_class,
            region=[*corner.tolist(), *(places.max(axis=0) - corner + 1).tolist()],
            pixels=np.hstack([places, self._levels(patch)[mask]]).tolist(),
        )

    def changed(self, hypothesis: Hypothesis, rows: Array) -> Array:
        images = self.seeds.take(rows)
        pixels = np.array(hypothesis.pixels)
        images[:, pixels[:, 0].astype(np.intp), pixels[:, 1].astype(np.intp)] = pixels[:, 2:]
        return images

    def name(self, hypothesis: Hypothesis) -> str:
        assert hypothesis.region and hypothesis.pixels
        height, width = hypothesis.region[2:]
        if max(height, width) > _WINDOW_SIDE * self._cell:
            return f"A pattern of {len(hypothesis.pixels):,} scattered pixels"
        return f"A {height}x{width} patch at the {place_in_words(hypothesis.region, self.seeds.form.shape)}"
