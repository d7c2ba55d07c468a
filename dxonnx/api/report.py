"""`dxonnx.report`."""

from dxonnx.api.arguments import Location, optional_path
from dxonnx.api.run import Run, open_run
from dxonnx.junit import reporting_errors
from dxonnx.reports import write_reports


def report(run: Location | Run, *, junit: Location | None = None) -> Run:
    """Writes a run's `report.html` and `summary.md` again, from its folder alone."""
    with reporting_errors(junit):
        opened = open_run(run)
        write_reports(opened, optional_path(junit))
    return opened
