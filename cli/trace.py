"""`dxonnx trace`."""

from typing import Any

import click

from dxonnx.cli import options, results
from dxonnx.cli.help_layout import Purpose, Topic, subcommand

_EXAMPLES = """
# a.onnx is trusted. Which samples in train/ may have taught b.onnx a wrong label?
dxonnx trace a.onnx b.onnx --train train/
"""


@subcommand(Purpose.IMPROVE, "Find mislabelled training samples.", _EXAMPLES)
@click.argument("trusted", type=options.PATH)
@click.argument("suspect", type=options.PATH)
@click.option(
    "--train",
    required=True,
    type=options.PATH,
    metavar="DATA",
    help="What SUSPECT was trained on, with labels.",
)
@click.option(
    "--ranking",
    type=click.Choice(["dispute", "similarity"]),
    default="dispute",
    show_default=True,
    help="Rank by how strongly TRUSTED disputes the label, or by similarity to the findings.",
)
@options.option(
    Topic.METHOD, "--probes", type=options.COUNT, default=400, show_default=True, help="Seeds for each pair of classes."
)
@options.option(
    Topic.METHOD, "--steps", type=options.COUNT, metavar="N", help="The most steps for each seed.  [default: 30]"
)
@click.option("--out", type=options.PATH, metavar="DIR", help="For the CSV and the page.  [default: a new one here]")
@options.together(options.config, options.rng_seed, options.overwrite, options.device, options.as_json)
@options.together(options.op_libraries, options.allow_code)
def command(**given: Any) -> int:
    """Find the classes that SUSPECT confuses and TRUSTED doesn't, and rank the training samples to blame."""
    from dxonnx.commands.training.trace import trace

    return results.run_and_show(trace, "dxonnx-trace", **given)
