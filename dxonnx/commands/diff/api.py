"""`dxonnx.diff`: is a copy the same model as its original?"""

import time
from typing import Any

from dxonnx.causes.reproducer import FOLDER
from dxonnx.commands.arguments import Location, Tokenizers, as_flags, command_config, grants_libraries, several
from dxonnx.commands.diff.causes import CAUSE_SECONDS, with_causes
from dxonnx.commands.diff.limits import GivenLimits
from dxonnx.commands.diff.report import Diff, diff_page
from dxonnx.commands.diff.steps import DiffPipeline
from dxonnx.config import ConfigSource
from dxonnx.errors import ConfigError
from dxonnx.events import Listener
from dxonnx.inputs.reading import SeedSource
from dxonnx.model_files.libraries import Libraries
from dxonnx.outputs import Claim, remove_if_empty, write_new
from dxonnx.runs.storage import REPORT
from dxonnx.session import Models, Sources


@grants_libraries
def diff(
    models: Models,
    seeds: SeedSource,
    *,
    labels: Any = None,
    config: ConfigSource = None,
    tokenizer: Tokenizers = None,
    chat: bool = False,
    task: str | None = None,
    limit: int | None = None,
    max_loss: float | None = None,
    tolerance: float | None = None,
    min_agreement: float | None = None,
    allow_narrower: bool = False,
    cause_time: float | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    junit: Location | None = None,
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> Diff:
    """Runs every seed through the original, which is the first of `models`, and through each copy, and gives a verdict.

    `seeds` is as for `fuzz`, or `"random:N"`. With `out`, that folder gets `diff.json`, `report.html` and `summary.md`.
    It looks for a failed copy's causes for up to `cause_time` CPU seconds, and shows the first in `reproducer/`.
    With `chat`, each text is put in a generator's chat template.
    """
    inputs = [seeds, *(several(models) or ())]
    with Claim(out, Diff.layout, junit=junit, overwrite=overwrite, inputs=inputs) as claim:
        if not (cause_time or 0) >= 0:
            raise ConfigError("`cause_time` is a number of seconds, and at least 0.", "Correct it.")
        sources = Sources(models=models, seeds=seeds, labels=labels, limit=limit)
        settings = command_config(config, on_event, tokenizer=tokenizer, chat=chat, task=task)
        limits = GivenLimits(max_loss, tolerance, min_agreement, allow_narrower)
        pipeline = DiffPipeline.open(sources, settings, limits, on_event)
        result = pipeline.run()
        seconds = CAUSE_SECONDS if cause_time is None else cause_time
        started = time.perf_counter()
        result.copies, files = with_causes(pipeline, result.copies, seconds, on_event)
        result.seconds = round(result.seconds + time.perf_counter() - started, 3)
        if claim.folder is not None and files:
            result.reproducer = str(claim.folder / FOLDER)
        result.flags = as_flags(
            labels,
            config=config,
            tokenizer=tokenizer,
            chat=chat,
            task=task,
            limit=limit,
            max_loss=max_loss,
            tolerance=tolerance,
            min_agreement=min_agreement,
            allow_narrower=allow_narrower,
            op_library=op_libraries,
            allow_code=allow_code,
        )
        result.publish(claim, lambda: {REPORT: diff_page(result, pipeline.seeds)})
        if claim.folder is not None:
            remove_if_empty(claim.folder / FOLDER)
            for name, data in files.items():
                write_new(claim.folder / FOLDER / name, data, overwrite=False)
        return result
