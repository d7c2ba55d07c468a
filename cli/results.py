"""Shows a command's result."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from dxonnx.cli import console
from dxonnx.outputs import DefaultFolder

if TYPE_CHECKING:
    from dxonnx.results import Result


def show(result: "Result", as_json: bool) -> int:
    """Prints the result, says where its report is, and gives the exit code."""
    from dxonnx.reports.markdown import write_step_summary

    where = result.where()
    if as_json:
        console.print_json(result.to_json())
        if where:
            click.echo(f"note: {console.plain_lines(where)}", err=True)
    else:
        blocks = result.summary(warnings=False) if console.is_verbose() else result.brief()
        console.show([*blocks, *filter(None, [where])])
    write_step_summary(result.summary())
    return result.exit_code


def run_and_show(function: Callable[..., "Result"], default_out: str | None, as_json: bool, **given: Any) -> int:
    """Calls a command's function with its flags, and shows its events and its result.

    `default_out` names the folder to make where there is no --out.
    """
    if default_out and given["out"] is None:
        given["out"] = DefaultFolder(default_out)
    try:
        with console.listener() as on_event:
            result = function(on_event=on_event, **given)
    except KeyboardInterrupt as interrupt:
        # Only a search's has a run. Its class isn't named, so that other commands needn't import the search's report.
        if (run := getattr(interrupt, "run", None)) is not None:
            show(run, as_json)
        raise
    return show(result, as_json)
