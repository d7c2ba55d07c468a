"""`dxonnx fuzz`."""

from typing import Any

import click

from dxonnx.cli import options, results


@click.command("fuzz", short_help="Search for inputs on which the models disagree.")
@options.models
@options.seeds
@options.search
def command(**given: Any) -> int:
    """Search near the seeds for valid inputs on which the models disagree.

    With one model, a finding is an input that changes its answer. Findings alone fail nothing: gates do.
    """
    from dxonnx.api.fuzz import fuzz

    return results.search(fuzz, "dxonnx-run", **given)
