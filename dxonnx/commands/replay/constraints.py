"""Checks saved findings against their constraints again, from the run folder alone and without torch."""

import base64
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dxonnx.config.image_specs import ImageSpec
from dxonnx.config.kinds import CHAIN, SPECS
from dxonnx.constraints import build_constraint
from dxonnx.constraints.base import Constraint
from dxonnx.constraints.chain import Chain
from dxonnx.constraints.features.base import FeaturesConstraint
from dxonnx.constraints.image import free_area
from dxonnx.errors import ConfigError, RunError
from dxonnx.events import ignore
from dxonnx.inputs import saving
from dxonnx.inputs.form import Array, FeatureType, InputSpec
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.types import input_type
from dxonnx.runs.logs import parse
from dxonnx.runs.records import Finding, Record
from dxonnx.runs.run import RunData
from dxonnx.runs.storage import RunStorage
from dxonnx.text import reason

CONSTRAINTS = "state/constraints.json"

_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a constraint raises on JSON of another shape than it wrote."""


class ConstraintState(Record):
    """What one constraint's check needs besides its settings and the stored form."""

    masks: list[str | None]
    """For each link of a chain, or for the one constraint: its free pixels as bits, in base64.

    A chain within a chain has None here, and its own masks in `inner`.
    """
    categories: dict[int, list[float]]
    """By feature, the values that it may change to."""
    inner: "ConstraintState | None" = None
    """That of a chain's last link, where that is a chain too. No other link can be one. Older runs lack it."""

    def agrees_with(self, other: "ConstraintState") -> bool:
        """Tells whether the two are the same, as far as both were kept."""
        if self.inner and other.inner and not self.inner.agrees_with(other.inner):
            return False
        return (self.masks, self.categories) == (other.masks, other.categories)


class ConstraintStates(Record):
    """`state/constraints.json`."""

    constraints: list[ConstraintState]

    def agrees_with(self, other: "ConstraintStates") -> bool:
        ours, theirs = self.constraints, other.constraints
        return len(ours) == len(theirs) and all(map(ConstraintState.agrees_with, ours, theirs))


def keep_constraints(storage: RunStorage, constraints: Sequence[Constraint]) -> None:
    """Saves the masks and the categories of reviewed constraints. A resumed run has to have the same ones."""
    states = ConstraintStates(constraints=[_state_of(constraint) for constraint in constraints])
    if (earlier := _read_states(storage)) and not earlier.agrees_with(states):
        remedy = "Pass the mask that the run was started with, or start anew with --overwrite."
        raise RunError(f"{storage.folder} can't be resumed: a mask has changed.", remedy)
    storage.replace(CONSTRAINTS, states.model_dump_json().encode())


def _read_states(storage: RunStorage) -> ConstraintStates | None:
    if not storage.has(CONSTRAINTS):
        return None
    return parse(ConstraintStates, storage.read(CONSTRAINTS), storage.describe(CONSTRAINTS))


def _state_of(constraint: Constraint) -> ConstraintState:
    links = constraint.links if isinstance(constraint, Chain) else [constraint]
    choices = constraint.rules.choices if isinstance(constraint, FeaturesConstraint) else {}
    categories = {place: values.tolist() for place, values in choices.items()}
    inner = _state_of(links[-1]) if isinstance(links[-1], Chain) else None
    return ConstraintState(masks=[_packed_mask(link) for link in links], categories=categories, inner=inner)


def _packed_mask(link: Constraint) -> str | None:
    masked = isinstance(link.settings, ImageSpec) and link.settings.mask
    area = free_area(link.form, link.settings, link.kind) if masked else None
    return None if area is None else base64.b64encode(np.packbits(area).tobytes()).decode()


@dataclass(frozen=True)
class Recheck:
    """Both are None for a finding that is known to keep to its rule."""

    broken_rule: str | None = None
    unchecked: str | None = None
    """Why it can't be told."""


class Rechecker:
    """Checks the findings of one run against their constraints."""

    def __init__(self, run: RunData) -> None:
        self._run = run
        self._states = _read_states(run.storage)
        self._built: dict[tuple[int, tuple[int, ...]], Constraint | str] = {}
        """Each constraint at each shape, or why it can't be had."""

    def check(self, finding: Finding, found: Array, seed: Array) -> Recheck:
        """Tells whether a saved input breaks its constraint, or why that can't be checked."""
        if input_type(self._run.form).file_format.holds_other_inputs and (name := self._changed_extra(finding)):
            return Recheck(f"its input {name!r}, which may not change, is not its seed's")
        if found.shape != seed.shape:
            return Recheck("it has another size than its seed")
        untouched = _equal(found, seed)
        if finding.constraint_id is None or finding.origin == "seed":
            return Recheck(None if untouched else "it is not its seed")
        if untouched:
            return Recheck("it is its seed, unchanged")
        constraint = self._constraint(finding.constraint_id, seed.shape)
        if isinstance(constraint, str):
            return Recheck(unchecked=constraint)
        try:
            if isinstance(constraint, FeaturesConstraint) and self._states is None:
                return self._check_by_saved_seeds(constraint, found, seed)
            return Recheck(constraint.check(seed, found, finding.move))
        except _MALFORMED as error:
            return Recheck(unchecked=f"the check of {constraint.kind} fails on its `move`: {reason(error)}")

    def motion(self, finding: Finding, shape: tuple[int, ...]) -> Array | None:
        """Gives where a finding's move took its pixels. `check` reports a constraint or move that can't be read."""
        constraint = None if finding.constraint_id is None else self._constraint(finding.constraint_id, shape)
        if not isinstance(constraint, Constraint):
            return None
        try:
            motion = constraint.motion(finding.move)
        except _MALFORMED:
            return None
        return motion if motion is not None and np.isfinite(motion).all() else None

    def _changed_extra(self, finding: Finding) -> str | None:
        storage = self._run.storage
        own, seeds = (
            saving.decode(storage.read(name), self._run.form)[1] for name in (finding.file, finding.seed_file)
        )
        return next((name for name in seeds if name not in own or not _equal(own[name], seeds[name])), None)

    @cached_property
    def _saved_seeds(self) -> Seeds:
        return self._run.as_seeds(self._run.one_a_seed(), originals=True)

    def _check_by_saved_seeds(self, constraint: FeaturesConstraint, found: Array, seed: Array) -> Recheck:
        """Checks a finding of a run that kept no categories. Those that its rules don't list came from its seeds."""
        rules = constraint.rules
        changed = np.flatnonzero((rules.types == FeatureType.CATEGORICAL) & (found != seed) & ~np.isnan(found))
        unlisted = [place for place in changed.tolist() if place not in rules.choices]
        shown = constraint.features
        possible = {place: found[[place]].clip(shown.low[place], shown.high[place]) for place in unlisted}
        if fault := constraint.with_choices(possible).check(seed, found, {}):
            return Recheck(fault)
        for place in unlisted:
            if found[place] not in self._saved_seeds.column(place):
                return Recheck(unchecked=f"the run doesn't list the categories of {shown.names[place]!r}")
        return Recheck()

    def _constraint(self, place: int, shape: tuple[int, ...]) -> Constraint | str:
        if (key := (place, shape)) not in self._built:
            try:
                self._built[key] = self._build(place, self._run.form.at(shape))
            except ConfigError as error:
                self._built[key] = error.problem.rstrip(".")
            except (OSError, *_MALFORMED) as error:
                self._built[key] = f"the constraint can't be built from the run's record of it: {reason(error)}"
        return self._built[key]

    def _build(self, place: int, form: InputSpec) -> Constraint:
        info = self._run.info
        entry = info.properties[place].constraint if info.properties else info.config["constraints"][place]
        state = self._states.constraints[place] if self._states else None
        with tempfile.TemporaryDirectory(prefix="dxonnx-") as folder:
            constraint = build_constraint(self._with_masks(entry, state, Path(folder, "mask")), form)
        if isinstance(constraint, FeaturesConstraint):
            categories = state.categories if state else {}
            return constraint.with_choices({feature: np.array(values) for feature, values in categories.items()})
        if type(constraint).review is not Constraint.review:
            # A user's own constraint may learn from the seeds, as the search let it.
            constraint.review(self._saved_seeds.of_shape(form.shape), ignore)
        return constraint

    def _with_masks(self, entry: dict[str, Any], state: ConstraintState | None, stem: Path) -> dict[str, Any]:
        """Gives a constraint's entry with the masks that the run kept, in files whose names start with `stem`."""
        links = entry.get(CHAIN, [entry])
        masks = state.masks if state else [None] * len(links)
        placed = []
        for number, (link, mask) in enumerate(zip(links, masks, strict=True)):
            path = Path(f"{stem}-{number}")
            if CHAIN in link:
                placed.append(self._with_masks(link, state.inner if state else None, path))
            else:
                placed.append(self._with_mask(link, mask, path.with_suffix(".png")))
        return {CHAIN: placed} if CHAIN in entry else placed[0]

    def _with_mask(self, link: dict[str, Any], packed: str | None, path: Path) -> dict[str, Any]:
        """Gives the link's entry, with the run's kept mask written to `path` in place of the user's file."""
        ((kind, settings),) = link.items()
        if kind not in SPECS:
            raise ConfigError(f"{kind!r} is not registered (replay in Python, after `register_constraint`)")
        if packed is None:
            if issubclass(SPECS[kind], ImageSpec) and "mask" in settings and not os.path.isfile(settings["mask"]):
                raise ConfigError(f"the run has no copy of its mask, which is not at {settings['mask']}")
            return link
        height, width = self._run.form.shape[:2]
        bits = np.unpackbits(np.frombuffer(base64.b64decode(packed), np.uint8))
        Image.fromarray(bits[: height * width].reshape(height, width) * 255).save(path)
        return {kind: settings | {"mask": str(path)}}


def _equal(one: Array, other: Array) -> bool:
    return np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "f")
