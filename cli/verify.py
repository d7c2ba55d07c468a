"""`dxonnx verify`."""

from typing import Any

import click

from dxonnx.cli import options, results
from dxonnx.cli.help_layout import Purpose, subcommand

_EXAMPLES = """
# Prove that the model never does what the property forbids, or get an input on which it does.
dxonnx verify controller.onnx property.vnnlib --max-time 116
"""


@subcommand(Purpose.SEARCH, "Prove or refute a VNN-LIB property of a network.", _EXAMPLES)
@click.argument("model", type=options.PATH)
@click.argument("property", type=options.PATH, metavar="PROPERTY.vnnlib")
@click.option(
    "--max-time", type=options.POSITIVE, default=300.0, metavar="S", help="Give up after S seconds.  [default: 300]"
)
@options.together(options.out, options.overwrite, options.junit, options.as_json)
def command(**given: Any) -> int:
    """Decide whether any input makes MODEL do what the VNN-LIB file says must not happen.

    It exits with 0 for unsat (the property holds), 1 for sat (with a counterexample) and 2 for unknown.
    """
    from dxonnx.commands.verify.api import verify

    return results.run_and_show(verify, "dxonnx-verify", **given)
