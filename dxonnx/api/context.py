"""From loaded models and a config to the context that a search works on."""

from collections.abc import Sequence
from dataclasses import dataclass

from dxonnx.api.loading import Loaded
from dxonnx.api.neurons import Neurons
from dxonnx.config import named_constraints
from dxonnx.config.settings import SearchSettings
from dxonnx.constraints import build_constraint, default_names
from dxonnx.constraints.base import Constraint
from dxonnx.errors import ConfigError
from dxonnx.events import Caution, Listener
from dxonnx.inputs.form import Array
from dxonnx.models.requirements import place_of
from dxonnx.search.context import SearchContext
from dxonnx.search.strategies import STRATEGIES


@dataclass(frozen=True)
class Rules:
    """The constraints, each with the seeds that break it untouched."""

    constraints: Sequence[Constraint]
    unfit: Sequence[Array | None]


def build_rules(loaded: Loaded, on_event: Listener) -> Rules:
    config, seeds = loaded.config, loaded.seeds
    entries = config.constraints or named_constraints(default_names(seeds.form), config)
    constraints = [build_constraint(entry, seeds.form, on_event) for entry in entries]
    return Rules(constraints, [constraint.review(seeds, on_event) for constraint in constraints])


def build_context(
    neurons: Neurons, rules: Rules, settings: SearchSettings, criterion: str | None, on_event: Listener
) -> SearchContext:
    """`criterion` is the one that was named to guide the search."""
    loaded, measured = neurons.loaded, neurons.measured()
    target = None if settings.target_model is None else place_of(settings.target_model, loaded.files)
    task = loaded.model_set.task.aimed(target, settings.from_class, settings.to_class)
    if settings.until_coverage and (not measured or criterion == "tknp"):
        why = "tknp is a count with no ceiling" if measured else "no model has neurons to measure"
        raise ConfigError(f"--until-coverage can't be reached: {why}.", "Bound the search by --steps or --max-time.")
    if STRATEGIES[settings.strategy].needs_gradients and not all(neurons.torch_models):
        on_event(Caution(f"The {settings.strategy} strategy needs every model's gradients, so blackbox takes over."))
        settings = settings.model_copy(update={"strategy": "blackbox"})
    cost = sum(torch_model.cost for torch_model in neurons.torch_models if torch_model)
    settings = STRATEGIES[settings.strategy].with_defaults(settings, loaded.seeds.form, cost, criterion is not None)
    return SearchContext(
        seeds=loaded.seeds,
        model_set=loaded.model_set,
        torch_models=neurons.torch_models,
        task=task,
        constraints=rules.constraints,
        unfit=rules.unfit,
        settings=settings.model_copy(update={"batch_size": neurons.batch_size}),
        measured=measured,
        criterion=criterion or "nc",
        device=neurons.device,
    )
