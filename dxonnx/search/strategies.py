"""The strategies by name, with the settings that each takes when none are given."""

from collections.abc import Iterator
from dataclasses import dataclass

from dxonnx.config.settings import SearchSettings
from dxonnx.inputs.form import InputSpec
from dxonnx.oracle import ClassOracle
from dxonnx.search.attack import Pass, Strategy, one_pass
from dxonnx.search.blind import Guess
from dxonnx.search.boundary import Crossings, boundary, evolve, scan, widenings
from dxonnx.search.ledger import Ledger, Task
from dxonnx.search.papers import deepxplore, dlfuzz


def random(ledger: Ledger, task: Task) -> Iterator[Pass]:
    """In rounds that double, so that a run cut short has tried every seed."""
    for turn in range(ledger.context.steps.bit_length()):
        yield one_pass(Guess(ledger, task), 2**turn)


def blackbox(ledger: Ledger, task: Task) -> Iterator[Pass]:
    """Borrows the gradients of the models that have them, and then searches by the scores alone."""
    context = ledger.context
    if (listing := task.constraint.listing()) is not None:
        yield from scan(ledger, task, listing)
        return
    yield one_pass(evolve(ledger, task), min(16, context.steps // 4) * task.constraint.blind)
    if isinstance(context.oracle, ClassOracle):
        yield from Crossings(ledger, task).passes(context.steps // 4)
    elif len(context.movers) > 1 or (context.torch_models[0] and len(context.torch_models) == 1):
        yield from widenings(ledger, task)
    for steps in (context.steps // 4, *[context.steps] * 3):
        yield one_pass(evolve(ledger, task), steps)


@dataclass(frozen=True)
class Entry:
    plan: Strategy
    steps: int
    lambda2: float = 0.0
    needs_gradients: bool = True


STRATEGIES = {
    "boundary": Entry(boundary, 600),
    "deepxplore": Entry(deepxplore, 50, lambda2=0.1),
    "dlfuzz": Entry(dlfuzz, 50, lambda2=0.5),
    "blackbox": Entry(blackbox, 600, needs_gradients=False),
    "random": Entry(random, 100, needs_gradients=False),
}

_LIGHT, _HEAVY = 50_000_000, 1_000_000_000


def with_defaults(settings: SearchSettings, form: InputSpec, cost: int, guided: bool) -> SearchSettings:
    """`cost` is the multiplications for one input in all the models. `guided` says that a criterion was named."""
    entry = STRATEGIES[settings.strategy]
    wants_term = (guided or settings.until_coverage is not None) and settings.strategy == "boundary"
    paper_step = 10 / 255 * (form.high - form.low) if form.kind != "table" else 0.1
    defaults = {
        "steps": min(entry.steps, 600 if cost < _LIGHT else 160 if cost < _HEAVY else 24),
        "lambda1": 1.0,
        "lambda2": 5.0 if wants_term else entry.lambda2,
        "step_size": paper_step if settings.strategy == "deepxplore" else None,
    }
    return settings.model_copy(update={key: value for key, value in defaults.items() if getattr(settings, key) is None})
