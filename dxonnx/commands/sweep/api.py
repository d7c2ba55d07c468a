"""`dxonnx.sweep`: how do models fare in bad weather, or behind a poor camera?"""

from collections.abc import Sequence
from typing import Any

from dxonnx.commands.arguments import (
    Location,
    as_flags,
    command_config,
    grants_libraries,
    names_own_constraint,
    several,
)
from dxonnx.commands.sweep.report import TABLE, Sweep, sweep_csv, sweep_page
from dxonnx.commands.sweep.steps import SweepPipeline
from dxonnx.config import ConfigSource
from dxonnx.config.condition_specs import WORST_SEVERITY
from dxonnx.errors import ConfigError
from dxonnx.events import Listener
from dxonnx.inputs.reading import SeedSource
from dxonnx.model_files.libraries import Libraries
from dxonnx.outputs import Claim
from dxonnx.runs.storage import REPORT
from dxonnx.session import Models, Sources


@grants_libraries
def sweep(
    models: Models,
    seeds: SeedSource,
    *,
    labels: Any = None,
    conditions: str | Sequence[str] | None = None,
    config: ConfigSource = None,
    task: str | None = None,
    limit: int | None = None,
    max_severity: int = WORST_SEVERITY,
    rng_seed: int | None = None,
    min_kept: float | None = None,
    min_agreement: float | None = None,
    min_accuracy: float | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    junit: Location | None = None,
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> Sweep:
    """Runs every seed through every model under each condition, at each severity, with no search.

    `conditions` are names such as `"fog"` or `"fog+jpeg"`: by default, all the weather and camera conditions.
    With `out`, that folder gets `sweep.json`, `sweep.csv`, `report.html` and `summary.md`.
    """
    inputs = [seeds, *(several(models) or ())]
    with Claim(out, Sweep.layout, junit=junit, overwrite=overwrite, inputs=inputs) as claim:
        if max_severity not in range(1, WORST_SEVERITY + 1):
            raise ConfigError(
                f"`max_severity` is {max_severity!r}.", f"Give a whole number from 1 to {WORST_SEVERITY}."
            )
        pipeline = SweepPipeline(
            Sources(models=models, seeds=seeds, labels=labels, limit=limit),
            command_config(config, on_event, task=task, search={"rng_seed": rng_seed}),
            on_event,
            conditions=several(conditions),
            max_severity=int(max_severity),
            limits=_checked_limits(kept=min_kept, agreement=min_agreement, accuracy=min_accuracy),
        )
        result = pipeline.run()
        given = {"config": config, "task": task, "limit": limit, "op_library": op_libraries, "allow_code": allow_code}
        result.flags = None if names_own_constraint(result.conditions) else as_flags(labels, **given)
        return result.publish(claim, lambda: {REPORT: sweep_page(result, pipeline.drawn), TABLE: sweep_csv(result)})


def _checked_limits(**given: float | None) -> dict[str, float]:
    limits = {figure: limit for figure, limit in given.items() if limit is not None}
    for figure, limit in limits.items():
        if not 0 <= limit <= 1:
            raise ConfigError(f"`min_{figure}` is {limit}.", "Give a share from 0 to 1.")
    return limits
