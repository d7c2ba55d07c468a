"""`dxonnx merge`."""

from typing import Any

import click

from dxonnx.cli import options, results
from dxonnx.cli.help_layout import Purpose, subcommand

_EXAMPLES = """
# Search each half of the seeds, on two machines if you like, and join the halves.
dxonnx fuzz a.onnx b.onnx --seeds seeds/ --shard 1/2 --out shard-1
dxonnx fuzz a.onnx b.onnx --seeds seeds/ --shard 2/2 --out shard-2
dxonnx merge shard-1 shard-2 --out whole
"""


@subcommand(Purpose.RUNS, "Join the runs of `fuzz --shard` into one.", _EXAMPLES)
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@click.option("--out", required=True, type=options.PATH, metavar="DIR", help="The folder of the joined run.")
@options.together(options.overwrite, options.junit, options.as_json, options.gates)
def command(as_json: bool, **given: Any) -> int:
    """Join all the runs of --shard 1/N to N/N into one, and judge its gates."""
    from dxonnx.commands.merge import merge

    return results.show(merge(**given), as_json)
