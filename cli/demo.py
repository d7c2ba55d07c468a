"""`dxonnx demo`."""

from typing import Any

from dxonnx.cli import options, results
from dxonnx.cli.help_layout import Purpose, subcommand

_EXAMPLES = """
# Search for a few seconds, then open dxonnx-demo/report.html.
dxonnx demo
"""


@subcommand(Purpose.START, "Try dxonnx on three bundled models, offline.", _EXAMPLES)
@options.search
def command(**given: Any) -> int:
    """Run `fuzz` on the three LeNets and the 100 digits that come with dxonnx."""
    from dxonnx.commands.demo import demo

    return results.run_and_show(demo, "dxonnx-demo", **given)
