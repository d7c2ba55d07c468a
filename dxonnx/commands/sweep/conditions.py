"""The conditions of a sweep, by name, and the pictures that they make of each seed."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dxonnx.config import Config, named_constraints
from dxonnx.config.condition_specs import CONDITION_SPECS
from dxonnx.config.kinds import CHAIN, JOIN
from dxonnx.constraints import CONSTRAINTS, build_constraint, entry_of
from dxonnx.constraints.base import Witness
from dxonnx.constraints.chain import Chain
from dxonnx.constraints.image import Graded
from dxonnx.errors import ConfigError
from dxonnx.events import Listener
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.types import input_type
from dxonnx.text import suggest


@dataclass(frozen=True)
class SweptCondition:
    """One condition, or several in turn that are all at the same severity."""

    name: str
    links: Sequence[Graded]
    rng_seed: int

    def at(self, shape: tuple[int, ...]) -> "SweptCondition":
        """Gives the same condition for seeds of this shape."""
        form = self.links[0].form
        if shape == form.shape:
            return self
        links = [build_constraint(entry_of(link), replace(form, shape=shape)) for link in self.links]
        return replace(self, links=[link for link in links if isinstance(link, Graded)])

    def amount(self, severity: int) -> str:
        """Says what a severity stands for, such as `quality 10`."""
        return ", ".join(link.describe_severity(severity) for link in self.links)

    def moves(self, seed_index: int, severity: int) -> list[Witness]:
        """Gives each part's move. A seed keeps its variant through all severities, and in every combination."""
        keys = ([self.rng_seed, seed_index, zlib.crc32(link.kind.encode())] for link in self.links)
        return [
            link.at_severity(severity, np.random.default_rng(key)) for link, key in zip(self.links, keys, strict=True)
        ]

    def draw(self, seed: Array, moves: Sequence[Witness]) -> Array:
        """Gives the picture that these moves make of a seed."""
        for link, move in zip(self.links, moves, strict=True):
            seed = link.drawn(seed, move)
        return seed

    def motion(self, moves: Sequence[Witness]) -> Array | None:
        """Gives where these moves take the pixels, if they move any."""
        return Chain(self.links[0].form, self.links).motion({"links": moves})


def condition_entries(names: Sequence[str] | None, config: Config) -> dict[str, list[dict[str, object]]]:
    """Gives the entries of each name's parts: the config's, or else the defaults. No names stand for all."""
    graded = [kind for kind, make in CONSTRAINTS.items() if issubclass(make, Graded)]
    entries = {}
    for name in names or [kind for kind in CONDITION_SPECS if kind in graded]:
        kinds = [kind.strip() for kind in str(name).split(JOIN)]
        for kind in (each for each in kinds if each not in graded):
            known = kind in (*CONSTRAINTS, CHAIN)
            problem = (
                f"{kind} has no severities: only a search can use it." if known else f"No condition is named {kind!r}."
            )
            remedy = f"{suggest(kind, graded)} Name one of {', '.join(graded)}, or several as in fog{JOIN}jpeg."
            raise ConfigError(problem, remedy.strip())
        entries[JOIN.join(kinds)] = [named_constraints([kind], config)[0] for kind in kinds]
    return entries


def build_condition(
    name: str, entries: Sequence[dict[str, object]], form: InputSpec, rng_seed: int, on_event: Listener
) -> SweptCondition:
    if input_type(form).pixel_grid is None:
        problem = f"sweep puts images under weather and camera conditions, and the seeds are {input_type(form).plural}."
        raise ConfigError(problem, "Use `dxonnx fuzz` or `dxonnx diff` for them.")
    links = [build_constraint(entry, form.at(form.smallest), on_event) for entry in entries]
    return SweptCondition(name, [link for link in links if isinstance(link, Graded)], rng_seed)
