"""`dxonnx.audit`: is this model sound?"""

import math
import time
from collections.abc import Sequence
from typing import Any

from dxonnx.commands.arguments import (
    Constraints,
    Location,
    Tokenizers,
    as_flags,
    command_config,
    grants_libraries,
    several,
)
from dxonnx.commands.audit.records import Kind
from dxonnx.commands.audit.report import SEEDS, Audit, audit_page, pack_seeds
from dxonnx.config import ConfigSource
from dxonnx.errors import ConfigError
from dxonnx.events import EventLog, Listener
from dxonnx.inputs.reading import SeedSource
from dxonnx.model_files.libraries import Libraries
from dxonnx.outputs import Claim
from dxonnx.runs.storage import REPORT
from dxonnx.session import Models, Session, Sources


@grants_libraries
def audit(
    models: Models,
    seeds: SeedSource,
    *,
    against: Models | None = None,
    labels: Any = None,
    kinds: Kind | Sequence[Kind] | None = None,
    config: ConfigSource = None,
    tokenizer: Tokenizers = None,
    task: str | None = None,
    constraints: Constraints = None,
    limit: int | None = None,
    rng_seed: int | None = None,
    max_time: float | None = None,
    robustness: bool = True,
    out: Location | None = None,
    overwrite: bool = False,
    junit: Location | None = None,
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> Audit:
    """Looks for systematic defects in classifiers: triggers, conditions, classes, segments and dead parts.

    Each of `models` is held `against` the trusted ones or, without any, against the others. `kinds` limits the checks.
    With `robustness`, the ranking also searches each model alone, under `constraints`.
    With `out`, that folder gets `audit.json`, `report.html`, `summary.md` and the seeds that `replay` needs.
    """
    started = time.perf_counter()
    audited, trusted = list(several(models) or ()), list(several(against) or ())
    with Claim(out, Audit.layout, junit=junit, overwrite=overwrite, inputs=[seeds, *audited, *trusted]) as claim:
        if not audited:
            raise ConfigError("There is no model to audit.", "Name at least one, besides the trusted ones.")
        events = EventLog(on_event)
        search = {"rng_seed": rng_seed, "max_time": max_time}
        settings = command_config(
            config, events, tokenizer=tokenizer, constraints=constraints, task=task, search=search
        )
        session = Session.open(Sources([*audited, *trusted], seeds, labels, limit), settings, events)
        # Only now is torch imported, so that a mistyped flag is answered at once.
        from dxonnx.commands.audit.steps import AuditPipeline

        pipeline = AuditPipeline(session, len(trusted), events, started + (settings.search.max_time or math.inf))
        result = pipeline.run(several(kinds), robustness, started)
        given = {"config": config, "tokenizer": tokenizer, "task": task, "limit": limit, "op_library": op_libraries}
        own = {"kind": kinds, "constraint": constraints, "no_robustness": not robustness}
        result.flags = as_flags(labels, **given, **own, **search, allow_code=allow_code)

        def files() -> dict[str, str | bytes]:
            kept = pipeline.examination.counting[: None if result.defects else 0]
            page = audit_page(result, session.seeds.form, pipeline.examples)
            return {REPORT: page, SEEDS: pack_seeds(session.seeds, kept)}

        return result.publish(claim, files)
