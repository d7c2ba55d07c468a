"""Several image constraints, one after another. Each link's bounds refer to what the links before it made."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from dxonnx.constraints.base import Constraint, GradientStep, Witness, working_dtype
from dxonnx.constraints.conditions.base import Condition
from dxonnx.constraints.image import Redrawable
from dxonnx.constraints.lazy import Streams, Tensor, torch
from dxonnx.errors import ConfigError
from dxonnx.inputs.form import Array, InputSpec


class Chain(Constraint):
    """Applies its links in order.

    A move is its links' moves, side by side. Every link steps along the gradient at the final image.
    """

    kind = "chain"

    def __init__(self, form: InputSpec, links: Sequence[Constraint]) -> None:
        super().__init__(form)
        self.links = list(links)
        self.moves_pixels = any(link.moves_pixels for link in links)
        self.moves_time = any(link.moves_time for link in links)
        self.blind = any(link.blind for link in links)
        self._leading = [link for link in links[:-1] if isinstance(link, Redrawable)]
        if stray := [link.kind for link in links[:-1] if link not in self._leading]:
            problem = f"chain: {stray[0]} can only come last, since a later link would hide what it changed."
            raise ConfigError(problem, "Reorder the chain, and keep one of noise and occlusion.")

    @cached_property
    def _widths(self) -> list[int]:
        """Gives how many numbers each link's move has."""
        blank = torch.zeros(1, *self.form.shape, dtype=working_dtype(self.form))
        return [link.start(blank).shape[1] for link in self.links]

    def describe(self) -> str:
        return "; then ".join(f"{link.kind}: {link.describe()}" for link in self.links)

    def _map_links(self, seeds: Tensor, make: Callable[..., Tensor], *moves: Tensor) -> Tensor:
        """Calls `make(link, the link's input, *its parts of moves)` for each link, and joins the results."""
        made = []
        for link, *parts in zip(self.links, *(whole.split(self._widths, dim=1) for whole in moves), strict=True):
            made.append(make(link, seeds, *parts))
            if link is not self.links[-1]:
                seeds = link.apply(seeds, made[-1])
        return torch.cat(made, dim=1)

    def start(self, seeds: Tensor) -> Tensor:
        return torch.cat([link.start(seeds) for link in self.links], dim=1)

    def apply(self, seeds: Tensor, moves: Tensor) -> Tensor:
        for link, part in zip(self.links, moves.split(self._widths, dim=1), strict=True):
            seeds = link.apply(seeds, part)
        return seeds

    def step(self, seeds: Tensor, moves: Tensor, pull: GradientStep, streams: Streams) -> Tensor:
        return self._map_links(seeds, lambda link, x, part: link.step(x, part, pull, streams), moves)

    def sample(self, seeds: Tensor, streams: Streams) -> Tensor:
        return self._map_links(seeds, lambda link, x, _: link.sample(x, streams), self.start(seeds))

    def mutate(self, seeds: Tensor, moves: Tensor, size: Tensor, streams: Streams) -> Tensor:
        def one(link: Constraint, x: Tensor, part: Tensor) -> Tensor:
            chosen = streams.uniform(1) < (1 if link is self.links[-1] else size[:, None])
            return torch.where(chosen, link.mutate(x, part, size, streams), part)

        return self._map_links(seeds, one, moves)

    def between(self, seeds: Tensor, near: Tensor, far: Tensor, share: Tensor, streams: Streams) -> Tensor:
        return self._map_links(seeds, lambda link, x, a, b: link.between(x, a, b, share, streams), near, far)

    def witness(self, seed: Array, move: Array) -> Witness:
        parts = np.split(move, np.cumsum(self._widths[:-1]))
        return {"links": [dict(link.witness(seed, part)) for link, part in zip(self.links, parts, strict=True)]}

    def motion(self, witness: Witness) -> Array | None:
        whole = None
        for link, claim in zip(self.links, witness["links"], strict=True):
            if (link_motion := link.motion(claim)) is not None:
                whole = link_motion if whole is None else link_motion @ whole
        return whole

    def check_motion(self) -> None:
        for link in self.links:
            link.check_motion()

    def moves_to(self, seed: Tensor, found: Tensor, witness: Witness) -> Iterator[Tensor]:
        claims = iter(witness["links"])

        def first_guess(link: Constraint, x: Tensor, start: Tensor) -> Tensor:
            return next(link.moves_to(x, found, next(claims)), start)

        yield self._map_links(seed, first_guess, self.start(seed))

    def check(self, seed: Array, found: Array, witness: Witness) -> str | None:
        *leading, last = witness["links"]
        for link, claim in zip(self._leading, leading, strict=True):
            if objection := link.objection(claim):
                return objection
            seed = link.drawn(seed, claim)
        return self.links[-1].check(seed, found, last)


class CombinedConditions(Chain):
    """A chain of conditions, such as `fog+jpeg`. They share a scale, so its size is that of the most severe."""

    unit = Condition.unit
    shrinks_unevenly = True

    def loosen(self) -> str:
        return "each condition's `max`"

    def measure(self, seeds: Tensor, moves: Tensor) -> Tensor:
        parts = zip(self.links, moves.split(self._widths, dim=1), strict=True)
        severities = torch.stack([link.measure(seeds, part)[:, 0] for link, part in parts], dim=1)
        return torch.stack([severities.amax(dim=1), severities.sum(dim=1)], dim=1)

    def size(self, seed: Array, found: Array, witness: Witness) -> float:
        return float(max(claim["severity"] for claim in witness["links"]))
