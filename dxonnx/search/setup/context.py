"""From loaded models and a config to the context that a search works on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dxonnx.config import named_constraints
from dxonnx.config.settings import SearchSettings
from dxonnx.constraints import build_constraint, entry_of
from dxonnx.constraints.base import Constraint
from dxonnx.constraints.texts.edits import sparing_first_text
from dxonnx.errors import ConfigError
from dxonnx.events import Caution, Listener, Note, ignore
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.types import input_type
from dxonnx.models.indexes import refuse_nudging_ids
from dxonnx.models.requirements import index_of_model
from dxonnx.oracles import build_oracles
from dxonnx.oracles.properties.base import Property
from dxonnx.search.context import SearchContext
from dxonnx.search.setup.torch_set import TorchModelSet
from dxonnx.search.strategies import STRATEGIES
from dxonnx.search.tables.value_attack import can_try_values
from dxonnx.session import Session
from dxonnx.text import some


@dataclass(frozen=True)
class ConstraintSet:
    """The constraints, each with the seeds that break it untouched."""

    constraints: Sequence[Constraint]
    unfit: Sequence[Array | None]
    properties: Sequence[Property] = ()
    """One for each constraint, where the run tests properties."""


def build_constraints(session: Session, on_event: Listener) -> ConstraintSet:
    """Builds the config's constraints, or the input type's default ones, and checks the seeds against them."""
    config = session.config
    seeds = session.seeds
    entries = config.constraints or named_constraints(input_type(seeds.form).default_constraints, config)
    refuse_nudging_ids(session.model_set.models, entries)
    # Defaults that scale with the seeds are those of the smallest, which fit every other.
    constraints = [build_constraint(entry, seeds.form.at(seeds.form.smallest), on_event) for entry in entries]
    if any(task.keeps_first_text for task in session.model_set.task.parts):
        constraints = list(map(sparing_first_text, constraints))
    return ConstraintSet(constraints, [_review(constraint, seeds, on_event) for constraint in constraints])


def _review(constraint: Constraint, seeds: Seeds, on_event: Listener) -> Array | None:
    """Gives the indexes of the seeds that a constraint can't search. It is built for each size that they have."""
    if not seeds.form.ragged:
        return constraint.review(seeds, on_event)
    unfit = np.zeros(len(seeds), bool)
    for shape, rows in seeds.by_size(np.arange(len(seeds))).items():
        sized = constraint.other_sizes[shape] = build_constraint(entry_of(constraint), seeds.form.at(shape))
        if (own := sized.review(seeds.subset(rows).of_shape(shape), ignore if rows[0] else on_event)) is not None:
            unfit[rows[own]] = True
    return np.flatnonzero(unfit)


def build_context(
    torch_set: TorchModelSet,
    constraint_set: ConstraintSet,
    settings: SearchSettings,
    criterion: str | None,
    on_event: Listener,
) -> SearchContext:
    """Settles the task, the strategy and its defaults, and gives the context.

    `criterion` is the one that was named to guide the search.
    """
    session = torch_set.session
    measured = torch_set.measured()
    target = None if settings.target_model is None else index_of_model(settings.target_model, session.files)
    task = session.model_set.task.aimed(target, settings.from_class, settings.to_class)
    if constraint_set.properties:
        settings = settings.model_copy(update={"coverage_steps": 0})
    if settings.until_coverage and (not measured or criterion == "tknp"):
        why = "tknp is a count with no ceiling" if measured else "no model has neurons to measure"
        raise ConfigError(f"--until-coverage can't be reached: {why}.", "Bound the search by --steps or --max-time.")
    flat = [model.name for model in torch_set.models if model and model.is_flat]
    if flat:
        on_event(Caution(f"The gradients of {some(flat)} are zero on the seeds, so the search goes without them."))
    if STRATEGIES[settings.strategy].needs_gradients and (flat or not all(torch_set.models)):
        instead = _without_gradients(settings.strategy, torch_set, constraint_set, on_event)
        settings = settings.model_copy(update={"strategy": instead})
    cost = sum(torch_model.cost for torch_model in torch_set.models if torch_model)
    settings = STRATEGIES[settings.strategy].with_defaults(settings, session.seeds.form, cost, criterion is not None)
    context = SearchContext(
        seeds=session.seeds,
        model_set=session.model_set,
        torch_models=torch_set.models,
        tree_models=torch_set.tree_models,
        oracles=build_oracles(task, len(torch_set.models), constraint_set.properties, settings.objective == "logits"),
        constraints=constraint_set.constraints,
        unfit=constraint_set.unfit,
        settings=settings.model_copy(update={"batch_size": torch_set.batch_size}),
        measured=measured,
        criterion=criterion or "nc",
        device=torch_set.device,
    )
    for constraint in filter(context.follows, context.constraints):
        constraint.check_motion()
    if context.oracle.needs_seeds and session.model_set.models[0].adapter.carries_state:
        for constraint in (each for each in context.constraints if each.moves_time):
            problem = f"{constraint.kind} rightly moves a stream's answers, so they can't be held to the seed's."
            raise ConfigError(problem, "Leave it out, or compare two models without --target-model.")
    return context


def _without_gradients(asked: str, torch_set: TorchModelSet, constraint_set: ConstraintSet, on_event: Listener) -> str:
    """Names the strategy that takes over where gradients are missing, and tells the user.

    For trees that is no loss, unless the user asked for another by name.
    """
    read = [model.name for model in torch_set.tree_models if model]
    has_trees = read or any(file.original and file.original.has_trees for file in torch_set.session.files)
    instead = "trees" if has_trees and all(map(can_try_values, constraint_set.constraints)) else "blackbox"
    if instead == "trees" and asked == SearchSettings().strategy:
        values = f"the thresholds of the trees in {some(read)}" if read else "evenly spaced values of each feature"
        on_event(Note(f"The search goes by {values}.", routine=True))
    else:
        on_event(Caution(f"The {asked} strategy needs every model's gradients, so {instead} takes over."))
    return instead
