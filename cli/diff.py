"""`dxonnx diff`."""

from typing import Any

import click

from dxonnx.cli import options, results
from dxonnx.cli.help_layout import Purpose, Topic, subcommand

_EXAMPLES = """
# Is the int8 copy the same model? Exits with 0 for yes, 1 for no, and 2 where it can't tell.
dxonnx diff float.onnx int8.onnx --seeds samples/
# Do onnxruntime's optimizations change the answers?
dxonnx diff float.onnx@opt=none float.onnx@opt=all --seeds seeds/
"""


@subcommand(Purpose.COPIES, "Check that a converted or quantized copy is the same model.", _EXAMPLES)
@click.argument("models", nargs=-1, required=True, type=options.PATH, metavar="ORIGINAL COPY...")
@click.option("--seeds", required=True, type=options.PATH, help="Inputs as for `fuzz`, or random:N, which proves less.")
@options.together(options.config, options.limit, options.tokenizer, options.chat, options.task, options.copy_limits)
@options.option(
    Topic.HARDWARE,
    "--cause-time",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    help="How long to look for the cause of a copy's failure, in CPU time. 0 turns that off.  [default: 25]",
)
@options.together(options.out, options.overwrite, options.junit, options.as_json)
@options.together(options.op_libraries, options.allow_code)
def command(**given: Any) -> int:
    """Run every seed through ORIGINAL and each COPY, compare every output by what it means, and give a verdict."""
    from dxonnx.commands.diff.api import diff

    return results.run_and_show(diff, "dxonnx-diff", **given)
