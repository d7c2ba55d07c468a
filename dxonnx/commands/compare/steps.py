"""Runs strategies and criteria side by side, at one budget of model calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dxonnx.commands.compare.mutants import judge_on_mutants
from dxonnx.commands.compare.report import Comparison, Contestant
from dxonnx.commands.compare.trials import Trial, Trials
from dxonnx.config import Config, override
from dxonnx.criteria.state import guiding
from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import Listener, Progress
from dxonnx.models.mutants import Mutant, plant
from dxonnx.search.setup.context import build_constraints
from dxonnx.search.setup.devices import choose_devices
from dxonnx.search.setup.torch_set import load_torch_set
from dxonnx.search.strategies import STRATEGIES
from dxonnx.session import Session, Sources
from dxonnx.text import some

_MUTANTS = 60
"""Enough that one more caught is a small step, and few enough to cost less than the searches do."""


@dataclass(frozen=True, kw_only=True)
class CompareRequest:
    sources: Sources
    config: Config
    strategies: Sequence[str]
    """Besides `random`, which always runs."""
    rng_seeds: Sequence[int]
    mutants: int | None
    """How many faults to plant. With None, some are planted where the models allow it."""
    device: str


def compare_strategies(request: CompareRequest, events: Listener) -> Comparison:
    _check_request(request)
    devices = choose_devices(request.device, events)
    session = Session.open(request.sources, request.config, events, cuda=devices.cuda_verdicts)
    torch_set = load_torch_set(session, devices.gradients, events)
    trials = Trials(torch_set, build_constraints(session, events))
    pairings = list(_pairings(request))
    if not all(torch_set.models) and any(criterion for _, criterion in pairings):
        raise ModelError("Criteria can't be compared on a model without gradients.", "Pass --strategy blackbox.")
    mutants = _plant(request, session, events)
    repeats = _first_rounds(trials, pairings, request.rng_seeds, events)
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
        rng_seeds=list(request.rng_seeds),
        results=rows,
    )
    if mutants:
        result = judge_on_mutants(result, repeats, mutants, session, events)
    return result


def _check_request(request: CompareRequest) -> None:
    for strategy in request.strategies:
        override(request.config, "search", strategy=strategy)
    for rng_seed in request.rng_seeds:
        override(request.config, "search", rng_seed=rng_seed)
    if request.config.search.lambda2 == 0:
        raise ConfigError("With a lambda2 of 0 no criterion guides.", "Leave it out: unguided runs are always made.")
    if request.mutants is not None and not (isinstance(request.mutants, int) and request.mutants >= 0):
        raise ConfigError(f"{request.mutants!r} mutants can't be made.", "Give a whole number, or 0 for none.")


def _pairings(request: CompareRequest) -> Iterator[tuple[str, str | None]]:
    """Each strategy unguided and, if it follows gradients, with each criterion."""
    for strategy in [*request.strategies, "random"]:
        yield strategy, None
        if STRATEGIES[strategy].needs_gradients:
            for criterion in guiding(request.config.coverage.criteria) or ["nc"]:
                yield strategy, criterion


def _plant(request: CompareRequest, session: Session, events: Listener) -> list[Mutant]:
    count = _MUTANTS if request.mutants is None else request.mutants
    if not count:
        return []
    mutants = plant(session.model_set, session.seeds, count, request.rng_seeds[0], events)
    if request.mutants and not mutants:
        problem = f"No fault could be planted in {some([file.name for file in session.files])}."
        remedy = "That takes a Conv, Gemm or MatMul with float weights, and neurons to spare. Pass --mutants 0."
        raise ModelError(problem, remedy)
    return mutants


def _first_rounds(
    trials: Trials, pairings: Sequence[tuple[str, str | None]], rng_seeds: Sequence[int], events: Listener
) -> list[list[Trial]]:
    """For each contestant and repeat, the search that `fuzz` would make."""
    repeats: list[list[Trial]] = []
    for strategy, criterion in pairings:
        events(Progress("comparing", len(repeats), len(pairings)))
        repeats.append([trials.start(strategy, criterion, rng_seed) for rng_seed in rng_seeds])
    return repeats
