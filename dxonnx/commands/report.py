"""`dxonnx.report`."""

from dxonnx.commands.arguments import Location
from dxonnx.commands.fuzz.report.files import write_reports
from dxonnx.commands.fuzz.run import Run, open_run
from dxonnx.outputs import Claim
from dxonnx.runs.layout import RunLayout


def report(run: Location | Run, *, junit: Location | None = None) -> Run:
    """Writes a run's `report.html` and `summary.md` again, from its folder alone."""
    with Claim(junit=junit) as claim:
        opened = open_run(run)
        # A search that is still going would have its final report replaced by this one.
        with Claim(opened.folder, RunLayout(), resume=True):
            write_reports(opened, claim.junit)
    return opened
