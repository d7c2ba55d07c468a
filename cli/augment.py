"""`dxonnx augment`."""

from typing import Any

import click

from dxonnx.cli import options, results
from dxonnx.cli.help_layout import Purpose, subcommand

_EXAMPLES = """
# Write the findings as images in a folder for each class, to add to the training data.
dxonnx augment dxonnx-run --out extra/
"""


@subcommand(Purpose.IMPROVE, "Write a run's findings as a labelled data set.", _EXAMPLES)
@click.argument("run", type=options.PATH)
@click.option("-o", "--out", type=options.PATH, help="A folder, a .csv or a .npz.  [default: dxonnx-augmented]")
@click.option(
    "--format",
    type=click.Choice(["folders", "csv", "npz"]),
    help="How to write them.  [default: by --out, else as the seeds]",
)
@options.together(options.overwrite, options.as_json)
def command(as_json: bool, **given: Any) -> int:
    """Write the findings with labels: the seed's own where it has one, else the models' majority vote."""
    from dxonnx.commands.training.augment import augment

    return results.show(augment(**given), as_json)
