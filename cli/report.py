"""`dxonnx report`."""

from pathlib import Path

import click

from dxonnx.cli import options, results
from dxonnx.cli.help_layout import Purpose, subcommand

_EXAMPLES = """
# Write the reports of a run again, with its gates as JUnit XML.
dxonnx report dxonnx-run --junit junit.xml
"""


@subcommand(Purpose.RUNS, "Write a run's reports again.", _EXAMPLES)
@click.argument("run", type=options.PATH)
@options.junit
@options.as_json
def command(run: Path, junit: Path | None, as_json: bool) -> None:
    """Write report.html and summary.md from the run folder alone, also for a run that was cut off."""
    from dxonnx.commands.report import report

    results.show(report(run, junit=junit), as_json)
