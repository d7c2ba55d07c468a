"""What the conditions share. A move is a severity, in steps, and which of the condition's variants it is."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from dxonnx.config.condition_specs import SEVERITY_STEP, WORST_SEVERITY, ConditionSpec
from dxonnx.constraints.base import GradientStep, Witness
from dxonnx.constraints.image import Graded
from dxonnx.constraints.lazy import Streams, Tensor, torch
from dxonnx.inputs.form import Array, InputSpec

PATTERNS = tuple({"pattern": number} for number in range(16))
"""The variants of a condition that is drawn from random numbers. At the default bound, 480 moves: one scan."""
_AMOUNT_DIGITS = 6
_PROBES = 6
"""A slope is taken over one such part of the range, since a single step may round to no change."""
_VALUES_KEPT = 2**21
"""Seeds in a batch share their veils, so the latest are kept, up to about this many values or 32 MB."""


class Condition(Graded):
    """A weather or camera effect on a scale of severity.

    A subclass gives `render`, which the search, `sweep` and the check all draw with.
    So the check holds a finding's witness to the bounds, and the finding to what that witness draws.
    """

    amount: ClassVar[str]
    """What the witness calls the physical amount that a severity stands for."""
    neutral: ClassVar[float] = 0
    """The amount at severity 0."""
    variants: ClassVar[Sequence[Mapping[str, Any]]] = ({},)
    """What else may differ at one severity, as the witness says it. Like variants stand next to each other."""

    unit = "severity points"
    blind = True
    draws_on_host = True
    shrinks_unevenly = True

    def __init__(self, form: InputSpec, settings: ConditionSpec) -> None:
        super().__init__(form, settings)
        self._steps = math.floor(round(settings.max / SEVERITY_STEP, _AMOUNT_DIGITS))
        self.side = math.sqrt(form.shape[0] * form.shape[1])
        """In pixels. Sizes are shares of it, so that a condition looks the same at any resolution."""

    @abstractmethod
    def render(self, image: Array, amount: float, **variant: Any) -> Array:
        """Draws the condition on `image`, which is `(height, width, channels)` from 0 to 1.

        The result may overshoot.
        """

    def amount_at(self, severity: float) -> float:
        """Gives the physical amount at a severity, interpolated between the settings' `amounts`."""
        amounts = (self.neutral, *self.settings.amounts)
        return round(float(np.interp(severity, range(WORST_SEVERITY + 1), amounts)), _AMOUNT_DIGITS)

    def describe(self) -> str:
        return f"severity {self.settings.max:g} ({self.amount} {self.amount_at(self.settings.max):g}){self.where()}"

    def loosen(self) -> str:
        return f"{self.kind}'s `max`"

    def _witness(self, severity: float, variant: int) -> Witness:
        return {"severity": severity, self.amount: self.amount_at(severity), **self.variants[variant]}

    def _variant(self, witness: Witness) -> dict[str, Any]:
        return {name: witness[name] for name in self.variants[0]}

    def witness(self, seed: Array, move: Array) -> Witness:
        steps, variant = map(round, move.tolist())
        return self._witness(round(steps * SEVERITY_STEP, _AMOUNT_DIGITS), variant)

    def at_severity(self, severity: int, rng: np.random.Generator) -> Witness:
        return self._witness(severity, int(rng.integers(len(self.variants))))

    def describe_severity(self, severity: int) -> str:
        return f"{self.amount} {self.amount_at(severity):g}"

    def objection(self, witness: Witness) -> str | None:
        severity = witness["severity"]
        if witness[self.amount] != self.amount_at(severity):
            return f"{self.amount} is {witness[self.amount]}, which is not that of severity {severity}"
        if not 0 <= severity <= self.settings.max:
            return f"severity is {severity}, past the bound of {self.settings.max:g}"
        if self._variant(witness) not in self.variants:
            return f"{self.kind} has no {self._variant(witness)}"
        return None

    def redraw(self, seed: Array, witness: Witness) -> Array:
        if not witness["severity"]:
            return seed
        span = self.form.high - self.form.low or 1
        image = ((seed - self.form.low) / span).clip(0, 1)
        return np.asarray(self.form.low + span * self.render(image, witness[self.amount], **self._variant(witness)))

    def size(self, seed: Array, found: Array, witness: Witness) -> float:
        return float(witness["severity"])

    def start(self, seeds: Tensor) -> Tensor:
        return seeds.new_zeros(len(seeds), 2)

    def apply(self, seeds: Tensor, moves: Tensor) -> Tensor:
        images = seeds.detach().cpu().numpy().copy()
        for row, move in enumerate(moves.cpu().numpy()):
            if round(move[0]):
                images[row] = self.drawn(images[row], self.witness(images[row], move))
        return torch.from_numpy(images).to(seeds.device)

    def step(self, seeds: Tensor, moves: Tensor, pull: GradientStep, streams: Streams) -> Tensor:
        """Steps up or down in severity, and to a random other variant where the gradient prefers that one."""

        def gain(steps: Tensor, variants: Tensor) -> Tensor:
            probe = torch.stack([steps.clamp(0, self._steps), variants], dim=1)
            return ((self.apply(seeds, probe) - seeds) * pull.gradient).sum(dim=(1, 2, 3))

        steps, variants = moves.unbind(dim=1)
        reach = max(self._steps // _PROBES, 1)
        ahead = gain(steps + reach, variants)
        if len(self.variants) > 1:
            others = streams.integers(len(self.variants)).to(moves)
            elsewhere = gain(steps + reach, others)
            variants = torch.where(elsewhere > ahead, others, variants)
            ahead = ahead.maximum(elsewhere)
        # From the seed, the only way is up.
        rises = (ahead >= gain(steps - reach, variants)) | (steps.round() == 0)
        size = pull.size if pull.stride is None else self.stride_share(pull.stride)
        steps = (steps + (2 * rises - 1) * size * self._steps).clamp(0, self._steps)
        return torch.stack([steps, variants], dim=1)

    def sample(self, seeds: Tensor, streams: Streams) -> Tensor:
        return torch.stack([streams.integers(self._steps) + 1, streams.integers(len(self.variants))], dim=1).to(seeds)

    def between(self, seeds: Tensor, near: Tensor, far: Tensor, share: Tensor, streams: Streams) -> Tensor:
        steps = torch.lerp(near[:, 0].round(), far[:, 0].round(), share.to(near)).round()
        return torch.stack([steps, far[:, 1]], dim=1)

    def listing(self) -> Tensor:
        return torch.cartesian_prod(torch.arange(1.0, self._steps + 1), torch.arange(float(len(self.variants))))

    def measure(self, seeds: Tensor, moves: Tensor) -> Tensor:
        """Measures a move by its severity, since a milder JPEG, say, may well change some pixel more."""
        return moves[:, [0, 0]].round()

    def moves_to(self, seed: Tensor, found: Tensor, witness: Witness) -> Iterator[Tensor]:
        variant = self.variants.index(self._variant(witness))
        yield seed.new_tensor([[round(witness["severity"] / SEVERITY_STEP), variant]])


class Veil(Condition):
    """A condition that lets a share of the scene's light through, and adds light of its own."""

    def __init__(self, form: InputSpec, settings: ConditionSpec) -> None:
        super().__init__(form, settings)
        self._kept: dict[tuple[Any, ...], tuple[Array, Array]] = {}

    @abstractmethod
    def layers(self, amount: float, **variant: Any) -> tuple[Array, Array]:
        """Gives the share that comes through, and the light that is added. Both broadcast against an image."""

    def tint(self, colour: tuple[float, float, float]) -> Array:
        """Gives the colour for RGB seeds, and its grey for any others."""
        return np.array(colour) if self.form.shape[2] == len(colour) else np.full(1, np.mean(colour))

    def render(self, image: Array, amount: float, **variant: Any) -> Array:
        key = (amount, *variant.values())
        if key not in self._kept:
            if len(self._kept) * math.prod(self.form.shape) > _VALUES_KEPT:
                del self._kept[next(iter(self._kept))]
            self._kept[key] = self.layers(amount, **variant)
        through, added = self._kept[key]
        return np.asarray(image * through + added)
