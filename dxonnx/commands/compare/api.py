"""`dxonnx.compare`: strategies and criteria side by side, at one budget."""

from collections.abc import Iterator, Sequence
from typing import Any

from dxonnx.commands.arguments import (
    Constraints,
    DeviceName,
    Location,
    Tokenizers,
    as_flags,
    command_config,
    grants_libraries,
    several,
)
from dxonnx.commands.compare.mutants import judge_on_mutants
from dxonnx.commands.compare.report import PAGE, Comparison, Contestant, comparison_page
from dxonnx.commands.compare.trials import Contest, Trial
from dxonnx.config import Config, ConfigSource, override
from dxonnx.criteria.state import guiding
from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import EventLog, Listener, Progress
from dxonnx.inputs.reading import SeedSource
from dxonnx.model_files.libraries import Libraries
from dxonnx.models.mutants import Mutant, plant
from dxonnx.outputs import Claim
from dxonnx.reports.provenance import Provenance, seed_sentence
from dxonnx.search.setup.context import build_constraints
from dxonnx.search.setup.devices import choose_devices, limited_threads
from dxonnx.search.setup.torch_set import TorchModelSet, load_torch_set
from dxonnx.search.strategies import STRATEGIES
from dxonnx.session import Models, Session, Sources
from dxonnx.strategy_names import StrategyName
from dxonnx.text import some

_STRATEGIES = ("boundary", "deepxplore", "dlfuzz")
_MUTANTS = 60
"""Enough that one more caught is a small step, and few enough to cost less than the searches do."""
_RNG_SEEDS = (0, 1, 2)
"""The fewest repeats that give a spread worth reading."""


@grants_libraries
@limited_threads()
def compare(
    models: Models,
    seeds: SeedSource,
    *,
    labels: Any = None,
    config: ConfigSource = None,
    tokenizer: Tokenizers = None,
    constraints: Constraints = None,
    limit: int | None = None,
    strategies: StrategyName | Sequence[StrategyName] | None = None,
    criteria: str | Sequence[str] | None = None,
    neuron_threshold: float | None = None,
    profile: Location | None = None,
    lambda2: float | None = None,
    steps: int | None = None,
    max_time: float | None = None,
    rng_seeds: int | Sequence[int] | None = None,
    mutants: int | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    device: DeviceName = "auto",
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> Comparison:
    """Runs each strategy unguided and under each criterion, and `random`, once for each of `rng_seeds`.

    Every run gets as many model calls as the costliest took. `mutants` is how many faults are planted in copies of the
    models, for the findings to catch: 0 for none, and by default 60 where the models can be mutated.

    With `out`, that folder gets `compare.json` and the plots in `compare.html`.
    """
    with Claim(out, Comparison.layout, overwrite=overwrite, inputs=[seeds, *(several(models) or ())]) as claim:
        settings = command_config(
            config,
            on_event,
            tokenizer=tokenizer,
            constraints=constraints,
            search={"steps": steps, "max_time": max_time, "lambda2": lambda2, "shrink": False},
            coverage={"criteria": several(criteria), "neuron_threshold": neuron_threshold, "profile": profile},
        )
        contestants = [name for name in several(strategies) or _STRATEGIES if name != "random"]
        repeats = several(rng_seeds) or _RNG_SEEDS
        _check_options(settings, contestants, repeats, mutants)
        events = EventLog(on_event)
        devices = choose_devices(device, events)
        session = Session.open(Sources(models, seeds, labels, limit), settings, events, cuda=devices.cuda_verdicts)
        torch_set = load_torch_set(session, devices.gradients, events)
        result = _run_contest(torch_set, list(_pairings(contestants, settings)), repeats, mutants, events)
        result.flags = as_flags(profile=profile, neuron_threshold=neuron_threshold)
        starts = f"The runs' random numbers start at --rng-seed {some(repeats, len(repeats))}."
        result.made_from(
            Provenance.of_models(session.model_set.models, seed_sentence(session.seeds), starts, *events.notes)
        )
        return result.publish(claim, lambda: {PAGE: comparison_page(result)})


def _run_contest(
    torch_set: TorchModelSet,
    pairings: Sequence[tuple[str, str | None]],
    rng_seeds: Sequence[int],
    mutant_count: int | None,
    events: Listener,
) -> Comparison:
    """Runs each pair of a strategy and a criterion once for each of `rng_seeds`, at one budget of model calls."""
    session = torch_set.session
    trials = Contest(torch_set, build_constraints(session, events))
    if not all(torch_set.models) and any(criterion for _, criterion in pairings):
        raise ModelError("Criteria can't be compared on a model without gradients.", "Pass --strategy blackbox.")
    mutants = _plant(mutant_count, rng_seeds[0], session, events)
    repeats = _first_rounds(trials, pairings, rng_seeds, events)
    calls = max(trial.calls for own in repeats for trial in own)
    rows: list[Contestant] = []
    for own in repeats:
        events(Progress("evening out the budgets", len(rows), len(repeats)))
        for trial in own:
            trial.spend(calls)
        rows.append(trials.contestant(own))
    result = Comparison(
        seeds=len(session.seeds),
        steps=trials.settings.steps,
        max_time=trials.settings.max_time,
        calls=calls,
        rng_seeds=list(rng_seeds),
        results=rows,
    )
    if mutants:
        result = judge_on_mutants(result, repeats, mutants, session, events)
    return result


def _check_options(config: Config, strategies: Sequence[str], rng_seeds: Sequence[int], mutants: int | None) -> None:
    for strategy in strategies:
        override(config, "search", strategy=strategy)
    for rng_seed in rng_seeds:
        override(config, "search", rng_seed=rng_seed)
    if config.search.lambda2 == 0:
        raise ConfigError("With a lambda2 of 0 no criterion guides.", "Leave it out: unguided runs are always made.")
    if mutants is not None and not (isinstance(mutants, int) and mutants >= 0):
        raise ConfigError(f"{mutants!r} mutants can't be made.", "Give a whole number, or 0 for none.")


def _pairings(strategies: Sequence[str], config: Config) -> Iterator[tuple[str, str | None]]:
    """Yields each strategy unguided and, if it follows gradients, with each criterion."""
    for strategy in [*strategies, "random"]:
        yield strategy, None
        if STRATEGIES[strategy].needs_gradients:
            for criterion in guiding(config.coverage.criteria) or ["nc"]:
                yield strategy, criterion


def _plant(asked: int | None, rng_seed: int, session: Session, events: Listener) -> list[Mutant]:
    """Makes as many mutants as were asked for or, by default, some where the models allow it."""
    count = _MUTANTS if asked is None else asked
    if not count:
        return []
    mutants = plant(session.model_set, session.seeds, count, rng_seed, events)
    if asked and not mutants:
        problem = f"No fault could be planted in {some([file.name for file in session.files])}."
        remedy = "That takes a Conv, Gemm or MatMul with float weights, and neurons to spare. Pass --mutants 0."
        raise ModelError(problem, remedy)
    return mutants


def _first_rounds(
    trials: Contest, pairings: Sequence[tuple[str, str | None]], rng_seeds: Sequence[int], events: Listener
) -> list[list[Trial]]:
    """Makes, for each contestant and repeat, the search that `fuzz` would make."""
    repeats: list[list[Trial]] = []
    for strategy, criterion in pairings:
        events(Progress("comparing", len(repeats), len(pairings)))
        repeats.append([trials.start(strategy, criterion, rng_seed) for rng_seed in rng_seeds])
    return repeats
