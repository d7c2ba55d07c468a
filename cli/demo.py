"""`dxonnx demo`."""

from typing import Any

import click

from dxonnx.cli import options, results
from dxonnx.cli.help_layout import Command, Purpose

_EXAMPLES = """
# Search for a few seconds, then open dxonnx-demo/report.html.
dxonnx demo
"""


@click.command(
    "demo",
    cls=Command,
    purpose=Purpose.START,
    epilog=_EXAMPLES,
    short_help="Try dxonnx on three bundled models, offline.",
)
@options.search
def command(**given: Any) -> int:
    """Run `fuzz` on the three LeNets and the 100 digits that come with dxonnx."""
    from dxonnx.commands.demo import demo

    return results.run_and_show(demo, "dxonnx-demo", **given)
