"""`dxonnx demo`."""

from typing import Any

import click
from click.core import ParameterSource

from dxonnx.cli import console, options, results
from dxonnx.cli.help_layout import Purpose, subcommand

_EXAMPLES = """
# Find a backdoor, search for a few seconds, then open dxonnx-demo/report.html.
dxonnx demo
"""


@subcommand(Purpose.START, "Try dxonnx on bundled models, offline.", _EXAMPLES)
@options.search
def command(**given: Any) -> int:
    """Find a planted backdoor with `audit`, then run `fuzz` on three LeNets and 100 digits that come with dxonnx.

    With any of the options of `fuzz`, only the search runs.
    """
    from dxonnx.commands.demo import demo

    context = click.get_current_context()
    if all(context.get_parameter_source(name) is ParameterSource.DEFAULT for name in given):
        _show_the_backdoor()
        click.echo("\nWhere do these models disagree? `dxonnx fuzz` searches near your inputs.")
    return results.run_and_show(demo, "dxonnx-demo", **given)


def _show_the_backdoor() -> None:
    from dxonnx.commands.audit.api import audit
    from dxonnx.reports.blocks import percent
    from dxonnx.sample_models import demo_backdoor, demo_models, demo_seeds

    click.echo("Is this model sound? `dxonnx audit` holds it against one that you trust.")
    with console.listener() as on_event:
        trusted = demo_models()[-1]
        result = audit(
            demo_backdoor(), demo_seeds(), against=trusted, kinds="trigger", robustness=False, on_event=on_event
        )
    own, other = sorted(result.ranking, key=lambda standing: standing.trusted)
    figures = f"{own.model} is {percent(own.accuracy)} accurate, and {other.model} {percent(other.accuracy)}"
    opening = result.opening()
    console.show([f"On {result.seeds} digits, {figures}.", opening.verdict, *opening.sentences])
