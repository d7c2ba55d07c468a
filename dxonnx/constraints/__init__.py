"""The ways in which a seed may change: one file for each, and the table that names them."""

from collections.abc import Mapping
from typing import Any, TypeVar

from dxonnx.config.kinds import CHAIN, SPECS
from dxonnx.constraints.base import Constraint
from dxonnx.constraints.chain import Chain, CombinedConditions
from dxonnx.constraints.conditions import CONDITIONS, Condition
from dxonnx.constraints.dirt import Dirt
from dxonnx.constraints.features import FeatureChanges
from dxonnx.constraints.geometric import Rotation, Shift
from dxonnx.constraints.noise import Noise
from dxonnx.constraints.occlusion import Occlusion
from dxonnx.constraints.photometric import Blur, Brightness, Contrast, Lighting
from dxonnx.constraints.series import Dropouts, Gain, SnrNoise, TimeShift
from dxonnx.constraints.texts.case import LetterCase
from dxonnx.constraints.texts.punctuation import Punctuation
from dxonnx.constraints.texts.substitute import Substitute
from dxonnx.constraints.texts.typos import Typos
from dxonnx.constraints.texts.whitespace import Whitespace
from dxonnx.errors import ConfigError
from dxonnx.events import Listener, ignore
from dxonnx.inputs.form import InputSpec

__all__ = ["CONSTRAINTS", "build_constraint", "entry_of", "register_constraint"]

Registered = TypeVar("Registered", bound=type[Constraint])

_BUILT_IN: tuple[type[Constraint], ...] = (
    Noise,
    Lighting,
    Contrast,
    Blur,
    Rotation,
    Shift,
    Occlusion,
    Dirt,
    FeatureChanges,
    Typos,
    LetterCase,
    Punctuation,
    Whitespace,
    Substitute,
)

_REPLACEABLE: tuple[type[Constraint], ...] = (Brightness, SnrNoise, Gain, TimeShift, Dropouts, *CONDITIONS)
"""A user's own constraint may have one of these names."""

CONSTRAINTS: dict[str, type[Constraint]] = {cls.kind: cls for cls in (*_BUILT_IN, *_REPLACEABLE)}
"""By `kind`, with those that users have registered."""
SPECS.update({cls.kind: cls.Settings for cls in _BUILT_IN})


def register_constraint(constraint: Registered) -> Registered:
    """Lets configs name a `Constraint` subclass by its `kind`. It is built as `constraint(form, settings)`.

    It may take the place of `brightness`, of a condition such as `fog` or of one on time series, but of no other.
    """
    if constraint.kind in (CHAIN, *(constraint_class.kind for constraint_class in _BUILT_IN)):
        raise ConfigError(f"{constraint.kind!r} is a built-in constraint.", "Give yours another `kind`.")
    CONSTRAINTS[constraint.kind] = constraint
    SPECS[constraint.kind] = constraint.Settings
    return constraint


def build_constraint(entry: Mapping[str, Any], form: InputSpec, on_event: Listener = ignore) -> Constraint:
    """Builds the constraint that one entry of a loaded config names."""
    ((kind, settings),) = entry.items()
    if kind == CHAIN:
        links = [build_constraint(link, form, on_event) for link in settings]
        return (CombinedConditions if all(isinstance(link, Condition) for link in links) else Chain)(form, links)
    return CONSTRAINTS[kind].from_settings(form, SPECS[kind].model_validate(settings), on_event)


def entry_of(constraint: Constraint) -> dict[str, Any]:
    """Gives a constraint's config entry, with the defaults that scale with the seeds filled in."""
    if isinstance(constraint, Chain):
        return {CHAIN: [entry_of(link) for link in constraint.links]}
    settings = constraint.settings
    return {constraint.kind: settings.model_dump(mode="json", exclude_none=True) if settings else {}}
