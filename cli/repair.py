"""`dxonnx repair`."""

from typing import Any

import click

from dxonnx.cli import options, results
from dxonnx.cli.help_layout import Purpose, Topic, subcommand

_EXAMPLES = """
# Mend a copy that fails `diff`, and check the result.
dxonnx repair float.onnx bad_int8.onnx --seeds samples/ -o mended.onnx
dxonnx diff float.onnx mended.onnx --seeds samples/
"""


@subcommand(Purpose.COPIES, "Mend a copy that fails `diff`.", _EXAMPLES)
@click.argument("original", type=options.PATH)
@click.argument("copy", type=options.PATH)
@click.option("--seeds", required=True, type=options.PATH, help="Inputs as for `diff`, or a run folder's findings.")
@click.option("-o", "--out", required=True, type=options.PATH, metavar="FILE", help="Where to write the repaired copy.")
@click.option(
    "--max-nodes",
    type=click.IntRange(min=0),
    metavar="N",
    help="The most nodes to put back in float.  [default: half, and at least 4; any of a generator's 4-bit layers]",
)
@click.option(
    "--max-time",
    type=options.POSITIVE,
    metavar="SECONDS",
    help="The time to choose a repair in. The best so far is then verified.  [default: 300 for a text generator]",
)
@click.option("--float-only", is_flag=True, help="Only put nodes back in float, and calibrate nothing again.")
@options.option(
    Topic.OUTPUT, "--report", type=options.PATH, metavar="FILE", help="The HTML page to write.  [default: beside --out]"
)
@options.together(options.copy_limits, options.config, options.tokenizer, options.chat, options.task, options.limit)
@options.together(options.rng_seed, options.overwrite, options.junit, options.as_json)
@options.together(options.op_libraries, options.allow_code)
def command(**given: Any) -> int:
    """Find the ranges of COPY to calibrate again and the fewest nodes to put back in float, so that it passes `diff`
    against ORIGINAL. Up to half the seeds choose the repair, and the rest verify it.
    """
    from dxonnx.commands.repair.api import repair

    return results.run_and_show(repair, None, **given)
