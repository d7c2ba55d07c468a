"""`dxonnx sweep`."""

from typing import Any

import click

from dxonnx.cli import options, results
from dxonnx.cli.help_layout import Purpose, Topic, subcommand

_EXAMPLES = """
# How many answers do fog and JPEG compression change?
dxonnx sweep float.onnx int8.onnx --seeds seeds/ --condition fog --condition jpeg
"""


@subcommand(Purpose.SEARCH, "Measure image models in bad weather and behind a poor camera.", _EXAMPLES)
@options.models
@click.option("--seeds", required=True, type=options.PATH, help="A folder of images, or a .npy or .npz file of them.")
@click.option(
    "--condition",
    "conditions",
    multiple=True,
    metavar="NAME",
    help="fog, rain, snow, shadow, glare, motion_blur, sensor_noise, jpeg, gamma, low_resolution or perspective, or "
    "several in turn, as in fog+jpeg. Repeatable.  [default: each of the eleven]",
)
@click.option(
    "--max-severity",
    type=click.IntRange(1, 5),
    default=5,
    metavar="S",
    help="The highest severity to try.  [default: 5]",
)
@options.together(options.config, options.task, options.limit, options.rng_seed)
@click.option(
    "--min-kept", type=options.SHARE, metavar="K", help="Fail if a model keeps less than K of its clean answers."
)
@options.option(
    Topic.GATES,
    "--min-agreement",
    type=options.SHARE,
    metavar="A",
    help="Fail if a model agrees with the first on less than A.",
)
@options.option(
    Topic.GATES, "--min-accuracy", type=options.SHARE, metavar="A", help="Fail if a model's accuracy is below A."
)
@click.option(
    "--out", type=options.PATH, metavar="DIR", help="For the report and the table.  [default: a new one here]"
)
@options.together(options.overwrite, options.junit, options.as_json)
@options.together(options.op_libraries, options.allow_code)
def command(**given: Any) -> int:
    """Put every seed under each condition at five severities, and see which answers change. There is no search."""
    from dxonnx.commands.sweep.api import sweep

    return results.run_and_show(sweep, "dxonnx-sweep", **given)
