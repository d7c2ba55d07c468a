"""`dxonnx.compare`: strategies and criteria side by side, at one budget."""

from collections.abc import Sequence
from typing import Any

from dxonnx.commands.arguments import (
    Constraints,
    DeviceName,
    Location,
    Tokenizers,
    grants_libraries,
    several,
    with_constraints,
    with_options,
    with_tokenizers,
)
from dxonnx.commands.compare import report as comparison
from dxonnx.commands.compare.steps import CompareRequest, compare_strategies
from dxonnx.config import ConfigSource, load_config
from dxonnx.events import EventLog, Listener
from dxonnx.inputs.reading import SeedSource
from dxonnx.model_files.libraries import Libraries
from dxonnx.outputs import Claim, ReportLayout
from dxonnx.reports.blocks import Block
from dxonnx.results import RecordResult
from dxonnx.session import Models, Sources
from dxonnx.strategy_names import StrategyName

_STRATEGIES = ("boundary", "deepxplore", "dlfuzz")
_RNG_SEEDS = (0, 1, 2)
"""The fewest repeats that give a spread worth reading."""
_PAGE = "compare.html"


class Comparison(comparison.Comparison, RecordResult):
    """What `dxonnx compare --json` prints."""

    command = "compare"
    layout = ReportLayout("compare.json", "rng_seeds", [_PAGE])

    def blocks(self) -> list[Block]:
        return [*self.opening().blocks, self.table()]


@grants_libraries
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
        settings = with_options(
            with_constraints(with_tokenizers(load_config(config, on_event), tokenizer), constraints),
            search={"steps": steps, "max_time": max_time, "lambda2": lambda2, "shrink": False},
            coverage={"criteria": several(criteria), "neuron_threshold": neuron_threshold, "profile": profile},
        )
        request = CompareRequest(
            sources=Sources(models=models, seeds=seeds, labels=labels, limit=limit),
            config=settings,
            strategies=[name for name in several(strategies) or _STRATEGIES if name != "random"],
            rng_seeds=several(rng_seeds) or _RNG_SEEDS,
            mutants=mutants,
            device=device,
        )
        result = Comparison(**dict(compare_strategies(request, EventLog(on_event))))
        return result.publish(claim, lambda: {_PAGE: comparison.comparison_page(result)})
