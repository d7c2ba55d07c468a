"""`dxonnx retrain`."""

from typing import Any

import click

from dxonnx.cli import options, results
from dxonnx.cli.help_layout import Purpose, Topic, subcommand, topic

_EXAMPLES = """
# Search near the training data, then fine-tune a.onnx on what was found.
dxonnx fuzz a.onnx b.onnx --seeds train/ --out run
dxonnx retrain a.onnx --train train/ --findings run -o better.onnx
"""


@subcommand(Purpose.IMPROVE, "Fine-tune an ONNX file on its training data and findings.", _EXAMPLES)
@click.argument("model", type=options.PATH)
@click.option("--train", required=True, type=options.PATH, metavar="DATA", help="The labelled training data.")
@click.option("--findings", required=True, type=options.PATH, metavar="RUN", help="A run, or other labelled inputs.")
@click.option("-o", "--out", required=True, type=options.PATH, metavar="OUT.onnx", help="The file to write.")
@click.option("--test", type=options.PATH, metavar="DATA", help="Held-out data.  [default: x_test, or a part of DATA]")
@click.option("--epochs", type=options.COUNT, default=1, show_default=True, help="Passes over the training data.")
@topic(
    Topic.TRAINING,
    click.option("--learning-rate", type=options.POSITIVE, default=2e-3, show_default=True, help="Adam's highest."),
    click.option("--batch-size", type=options.COUNT, default=128, show_default=True, help="Samples in a step."),
    click.option(
        "--share", type=options.SHARE, default=0.5, show_default=True, help="How much of a batch is findings."
    ),
    click.option(
        "--refresh/--no-refresh",
        default=True,
        help="Search again from the findings as the weights change.  [default: on]",
    ),
)
@options.option(
    Topic.GATES,
    "--max-accuracy-drop",
    type=options.SHARE,
    default=0.0,
    show_default=True,
    metavar="D",
    help="The accuracy that may be given up for the findings.",
)
@options.option(
    Topic.OUTPUT, "--report", type=options.PATH, metavar="FILE.html", help="Also write the result as a page there."
)
@options.together(options.config, options.rng_seed, options.overwrite, options.device, options.junit, options.as_json)
@options.together(options.op_libraries, options.allow_code)
def command(rng_seed: int | None, **given: Any) -> int:
    """Write MODEL's own graph with new weights, if held-out data shows that it has kept its accuracy."""
    from dxonnx.commands.training.retrain import retrain

    return results.run_and_show(retrain, None, rng_seed=rng_seed or 0, **given)
