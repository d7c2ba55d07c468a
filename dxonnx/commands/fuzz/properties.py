"""From a config's properties to what a run searches under: a constraint for each, with the seeds that it can't test."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dxonnx.config import Config
from dxonnx.constraints import build_constraint
from dxonnx.constraints.base import Constraint
from dxonnx.constraints.features.base import FeaturesConstraint
from dxonnx.errors import ConfigError
from dxonnx.events import Caution, Listener, Note, only_cautions
from dxonnx.inputs.form import Array, FeatureType
from dxonnx.inputs.seeds import Seeds
from dxonnx.oracles.properties import build_properties
from dxonnx.oracles.properties.base import Property
from dxonnx.search.setup.context import ConstraintSet, build_constraints
from dxonnx.session import Session
from dxonnx.streams import Streams
from dxonnx.text import amount, counted, some

_DRAWS = 128
"""Random changes, of which at least one has to reach each column."""
_WIDEN = "Pass seeds that differ there, or give a `features` rule with `min` and `max`, or `values`."


def constraints_of_properties(session: Session, on_event: Listener) -> ConstraintSet:
    """Builds a constraint for each property. One that names no columns comes once for each of the run's."""
    config = session.config
    _check_run(config, len(session.files))
    properties = build_properties(config.properties or (), session.model_set, session.seeds.form)
    needs_usual = any(not each.columns.size for each in properties)
    usual = build_constraints(session, on_event) if needs_usual else ConstraintSet([], [])
    listed: list[tuple[Constraint, Array | None, Property]] = []
    for each in properties:
        if each.columns.size:
            listed.append((*_over_columns(each, config, session.seeds, on_event), each))
        else:
            listed += [(_copied(own), unfit, each) for own, unfit in zip(usual.constraints, usual.unfit, strict=True)]
    return ConstraintSet(*zip(*listed, strict=True))


def _copied(constraint: Constraint) -> Constraint:
    """Gives a property a constraint of its own, by which the search finds the property's oracle."""
    own = copy.copy(constraint)
    own.other_sizes = {shape: copy.copy(sized) for shape, sized in constraint.other_sizes.items()}
    return own


def _check_run(config: Config, models: int) -> None:
    if models > 1:
        problem = f"`properties` are of one model, and {models} were given."
        raise ConfigError(problem, "Test each in a run of its own, or leave the properties out to compare them.")
    search = config.search
    given = {
        "--from-class": search.from_class is not None,
        "--to-class": search.to_class is not None,
        "--until-coverage": search.until_coverage,
        "--coverage-steps": search.coverage_steps,
    }
    for flag in filter(given.get, given):
        raise ConfigError(f"{flag} doesn't go with `properties`.", "Leave it out.")


def _over_columns(tested: Property, config: Config, seeds: Seeds, on_event: Listener) -> tuple[Constraint, Array]:
    assert seeds.form.features is not None
    names = [seeds.form.features.names[place] for place in tested.columns.tolist()]

    cautions = only_cautions(on_event)
    try:
        constraint = build_constraint(_entry(names, config), seeds.form, cautions)
    except ConfigError as error:
        raise tested.error(f"for {some(names)}: {error.problem}", _WIDEN) from None
    assert isinstance(constraint, FeaturesConstraint)
    breaking = constraint.review(seeds, cautions)
    missing = _missing(tested, seeds, on_event)
    unfit = missing if breaking is None else np.union1d(missing, breaking)
    if len(unfit) == len(seeds):
        raise tested.error(f"no seed can be tested on {some(names)}.", "Pass seeds that have values there.")
    _check_movement(tested, constraint, seeds, np.setdiff1d(np.arange(len(seeds)), unfit))
    ranges = [_range_of(place, constraint) for place in tested.columns.tolist()]
    on_event(Note(f"{tested.title} is tried with {some(ranges)}."))
    return constraint, unfit


def _entry(names: Sequence[str], config: Config) -> dict[str, Any]:
    """Gives the constraint that changes these columns. The config's rules only say which rows are valid."""
    given: Any = next((entry["features"] for entry in config.constraints if "features" in entry), {})
    rules = [{key: value for key, value in rule.items() if key != "within"} for rule in given.get("rules", ())]
    rules += [{"match": "*", "may": "stay"}, {"match": names, "may": "change"}]
    return {"features": given | {"rules": rules, "max_changed": None}}


def _check_movement(tested: Property, constraint: Constraint, seeds: Seeds, fit: Array) -> None:
    """Refuses a column that the rules never let change, since a pass would say nothing of it."""
    assert seeds.form.features is not None
    rows = torch.from_numpy(seeds.take(fit[np.linspace(0, len(fit) - 1, _DRAWS).astype(np.intp)]))
    drawn = constraint.apply(rows, constraint.sample(rows, Streams(torch.arange(_DRAWS))))
    moved = ((drawn - rows).abs() > 0).any(dim=0)
    for place in (place for place in tested.columns.tolist() if not moved[place]):
        problem = f"{seeds.form.features.names[place]!r} can't change: it has one value, or is tied to other columns."
        raise tested.error(problem, f"{_WIDEN} Name all the columns of a one-hot group or a relation.")


def _range_of(place: int, constraint: FeaturesConstraint) -> str:
    rules = constraint.rules
    name = constraint.features.names[place]
    if rules.types[place] == FeatureType.CATEGORICAL:
        return f"{len(rules.choices[place]):,} categories of {name}"
    return f"{name} from {amount(rules.low[place])} to {amount(rules.high[place])}"


def _missing(tested: Property, seeds: Seeds, on_event: Listener) -> Array:
    """Gives the seeds that have no value in any of the columns. A missing value stays missing."""
    rows = np.flatnonzero(np.all([np.isnan(seeds.column(place)) for place in tested.columns.tolist()], axis=0))
    if rows.size:
        names = some([seeds.names[row] for row in rows.tolist()])
        on_event(Caution(f"Not tested on {tested.title}, for a missing value: {counted(len(rows), 'seed')} ({names})."))
    return rows
