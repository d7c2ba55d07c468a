"""`dxonnx.diff`: is a copy the same model as its original?"""

from pathlib import Path
from typing import Any

from dxonnx.api.arguments import Location, Tokenizers, as_flags, grants_libraries, several, with_task, with_tokenizers
from dxonnx.api.results import assert_passed, check_folder
from dxonnx.config import ConfigSource, load_config
from dxonnx.events import Listener
from dxonnx.gates.copies import GivenLimits
from dxonnx.inputs.reading import SeedSource
from dxonnx.inputs.seeds import Seeds
from dxonnx.junit import reporting_errors, write_junit
from dxonnx.model_files.libraries import Libraries
from dxonnx.outputs import write_file
from dxonnx.pipeline.diffing import DiffPipeline, DiffRequest
from dxonnx.pipeline.loading import Models
from dxonnx.pipeline.request import Sources
from dxonnx.reports.diff import diff_cases, diff_page, summarise_diff
from dxonnx.reports.markdown import markdown
from dxonnx.reports.page import render
from dxonnx.runs.diff_records import DiffResult

RESULT = "diff.json"


class Diff(DiffResult):
    """What `dxonnx diff --json` prints."""

    def check(self) -> "Diff":
        """Raises `AssertionError` unless every copy passed."""
        __tracebackhide__ = True
        assert_passed(self.gates)
        return self

    def _repr_html_(self) -> str:
        return render("notebook.html", blocks=summarise_diff(self))


@grants_libraries
def diff(
    models: Models,
    seeds: SeedSource,
    *,
    labels: Any = None,
    config: ConfigSource = None,
    tokenizer: Tokenizers = None,
    task: str | None = None,
    limit: int | None = None,
    max_loss: float | None = None,
    tolerance: float | None = None,
    min_agreement: float | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    junit: Location | None = None,
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> Diff:
    """Runs every seed through the original, which is the first of `models`, and through each copy, and gives a verdict.

    `seeds` is as for `fuzz`, or `"random:N"`. With `out`, that folder gets `diff.json`, `report.html` and `summary.md`.
    """
    with reporting_errors(junit):
        if out is not None:
            check_folder(Path(out), overwrite, [seeds, *(several(models) or ())])
        sources = Sources(models=models, seeds=seeds, labels=labels, limit=limit)
        settings = with_task(with_tokenizers(load_config(config, on_event), tokenizer), task)
        limits = GivenLimits(max_loss=max_loss, tolerance=tolerance, min_agreement=min_agreement)
        request = DiffRequest(sources=sources, config=settings, limits=limits)
        pipeline = DiffPipeline(request, on_event)
        result = Diff(**dict(pipeline.run()))
        result.flags = as_flags(
            config=config,
            tokenizer=tokenizer,
            task=task,
            limit=limit,
            max_loss=max_loss,
            tolerance=tolerance,
            min_agreement=min_agreement,
            op_library=op_libraries,
            allow_code=allow_code,
        )
        if out is not None:
            check_folder(Path(out), overwrite, [])
            _write(result, pipeline.seeds, Path(out))
        if junit is not None:
            write_junit(Path(junit), diff_cases(result), result.seconds)
        return result


def _write(result: Diff, seeds: Seeds, folder: Path) -> None:
    write_file(folder / "report.html", diff_page(result, seeds).encode())
    write_file(folder / "summary.md", markdown(summarise_diff(result), "dxonnx diff").encode())
    write_file(folder / RESULT, result.model_dump_json(indent=1).encode() + b"\n")
