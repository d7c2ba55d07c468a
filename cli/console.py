"""The terminal: results on stdout, the library's events on stderr."""

import json
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import click

from dxonnx.cli.help_layout import VERBOSE
from dxonnx.events import Caution, Event, Listener, Note, Progress
from dxonnx.text import plain

if TYPE_CHECKING:
    from rich.progress import TaskID

    from dxonnx.reports.blocks import Block

_SECONDS_BETWEEN_LINES = 5.0
_WIDTH_IN_A_PIPE = 160


def is_verbose() -> bool:
    """Tells whether the command at hand was given --verbose."""
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(VERBOSE))


def plain_lines(text: object) -> str:
    """Gives a text with its line breaks, but none of the other characters that control a terminal."""
    return "\n".join(plain(line) for line in str(text).split("\n"))


def show(blocks: Iterable["Block"]) -> None:
    """Prints results. A blank line parts tables, next steps and the rest."""
    from rich import box, table
    from rich.console import Console

    from dxonnx.reports.blocks import Step, Table, Verdict

    width = None if sys.stdout.isatty() else _WIDTH_IN_A_PIPE
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    # A log keeps each sentence on one line, for grep. A terminal breaks it between words.
    unbroken = not sys.stdout.isatty()
    last = None
    for block in blocks:
        kind = type(block) if isinstance(block, Table | Step) else str
        if last and (kind is Table or kind is not last):
            console.print()
        last = kind
        if isinstance(block, Table):
            drawn = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for column, name in enumerate(block.header):
                drawn.add_column(
                    plain(name), justify="left" if column < block.text_columns else "right", overflow="fold"
                )
            for row in block.rows:
                drawn.add_row(*map(plain, row))
            console.print(drawn)
        elif isinstance(block, Verdict):
            style = {None: "bold", True: "bold green", False: "bold red"}[block.passed]
            console.print(plain(block.text), style=style, soft_wrap=unbroken)
        elif isinstance(block, Step):
            console.print(plain(block.text), soft_wrap=unbroken)
            if block.command:
                console.print(f"  {plain(block.command)}", style="cyan", soft_wrap=True)
        else:
            console.print(plain(block), soft_wrap=unbroken)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def _event_line(event: Note | Caution) -> str:
    return f"{'warning' if isinstance(event, Caution) else 'note'}: {plain_lines(event.text)}"


def _found_text(event: Progress) -> str:
    return "" if event.findings is None else f"{event.findings:,} found"


class _Lines:
    """For logs: a line every few seconds."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, event: Event) -> None:
        if not isinstance(event, Progress):
            print(_event_line(event), file=sys.stderr, flush=True)
        elif time.monotonic() - self._last >= _SECONDS_BETWEEN_LINES:
            self._last = time.monotonic()
            line = f"{plain(event.stage)}: {event.done / max(event.total, 1):.0%} {_found_text(event)}"
            print(line.rstrip(), file=sys.stderr, flush=True)


class _Bar:
    """For terminals: one bar, which shows the stage at hand."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self.display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[found]}"),
            progress.TimeElapsedColumn(),
            console=Console(file=sys.stderr, markup=False, emoji=False, highlight=False),
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._task: TaskID = self.display.add_task("loading", total=None, found="")

    def __call__(self, event: Event) -> None:
        if isinstance(event, Progress):
            self.display.update(
                self._task,
                description=plain(event.stage),
                completed=event.done,
                total=event.total,
                found=_found_text(event),
            )
        else:
            style = "yellow" if isinstance(event, Caution) else "dim"
            self.display.console.print(_event_line(event), style=style, soft_wrap=True)


@contextmanager
def listener() -> Iterator[Listener]:
    """Shows the library's events on stderr while the block runs."""
    display = _Bar() if sys.stderr.isatty() else _Lines()
    verbose = is_verbose()

    def on_event(event: Event) -> None:
        if verbose or not (isinstance(event, Note) and event.routine):
            display(event)

    with display.display if isinstance(display, _Bar) else nullcontext():
        yield on_event
