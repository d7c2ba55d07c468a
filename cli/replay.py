"""`dxonnx replay`."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dxonnx.cli import console, options
from dxonnx.cli.helping import Command

if TYPE_CHECKING:
    from dxonnx.api.replay import Outcome, Replay
    from dxonnx.reports.blocks import Block
    from dxonnx.tasks.base import Task

_LISTED = 20
_COULD_NOT_TELL = 2

_EXAMPLES = """
# Check that every finding reproduces from its file.
dxonnx replay dxonnx-run --expect reproduced
# See how many are left with new.onnx in the place of a.onnx.
dxonnx replay dxonnx-run a=new.onnx
"""


@click.command(
    "replay", cls=Command, epilog=_EXAMPLES, short_help="Check a run's findings again, on the same models or new ones."
)
@click.argument("run", type=options.PATH)
@click.argument("models", nargs=-1, metavar="[MODEL|OLD=NEW]...")
@click.option(
    "--expect", type=click.Choice(["reproduced", "fixed"]), help="Fail unless all still reproduce, or all are fixed."
)
@click.option(
    "--allow",
    type=options.SHARE,
    default=0.0,
    metavar="SHARE",
    help="The share of the findings that may go against --expect.",
)
@click.option("--finding", "findings", multiple=True, metavar="ID", help="Replay only this one. Repeatable.")
@options.together(options.config, options.as_json)
@options.together(options.op_libraries, options.allow_code)
def command(run: Path, models: tuple[str, ...], as_json: bool, **given: Any) -> int:
    """Read each finding of RUN from its file, and have the models judge it alone, run as they were then.

    A new model stands for the old one of its name, or in its place in the list. OLD=NEW says so outright.
    """
    from dxonnx.api.replay import replay
    from dxonnx.api.run import open_run

    pairs = [sides for sides in map(_old_and_new, models) if len(sides) == 2]
    if 0 < len(pairs) < len(models):
        raise click.UsageError("Write every model as OLD=NEW, or none.")
    with console.listener() as on_event:
        opened = open_run(run)
        result = replay(opened, {old: new for old, new in pairs} or models, on_event=on_event, **given)  # noqa: C416
    if as_json:
        console.print_json(result.model_dump(mode="json"))
    else:
        console.show(_blocks(result, opened.task))
    return _COULD_NOT_TELL if result.undecided else int(not result.passed)


def _old_and_new(model: str) -> list[str]:
    """`OLD=NEW` as its two sides, and any other model alone. The `=` of a setting such as `@opt=none` is no divide."""
    from dxonnx.model_files.options import KEYS

    path, _, settings = model.rpartition("@")
    if os.path.exists(model) or (os.path.exists(path) and re.fullmatch(r"\w+(=\w+)?(,\w+(=\w+)?)*", settings)):
        return [model]
    return re.split("".join(f"(?<![@,]{key})" for key in KEYS) + "=", model, maxsplit=1)


def _blocks(result: "Replay", task: "Task") -> Iterator["Block"]:
    from dxonnx.reports.blocks import Table, Verdict
    from dxonnx.reports.cards import name_of

    yield Verdict(_verdict(result), result.passed if result.expect and not result.undecided else None)
    rows = [[each.old, each.new, "the same file" if each.same else "a new file"] for each in result.models]
    yield Table(["In the run", "Replayed on", ""], rows, text_columns=3)
    counts = Counter[tuple[str, str]]((each.constraint or "untouched seeds", each.result) for each in result.findings)
    names = dict.fromkeys(name for name, _ in counts)
    results = ["reproduced", "fixed", "invalid"] if result.invalid else ["reproduced", "fixed"]
    yield Table(
        ["Constraint", *(each.capitalize() for each in results)],
        [[name, *(f"{counts[name, each]:,}" for each in results)] for name in names],
    )
    against = [each for each in result.findings if each.broken_rule or result.expect not in (None, each.result)]
    if listed := result.findings if result.total <= _LISTED else against[:_LISTED]:
        rows = []
        for each in listed:
            answers = zip(result.models, each.earlier_predictions, each.predictions, strict=True)
            for place, (model, then, now) in enumerate(answers):
                finding = ["", ""] if place else [each.id, _result(each)]
                rows.append([*finding, model.old, name_of(then, task), name_of(now, task)])
        yield Table(["Finding", "Result", "Model", "Answer then", "Answer now"], rows, text_columns=5)


def _verdict(result: "Replay") -> str:
    text = f"{result.reproduced:,} of {result.total:,} findings reproduce, and {result.fixed:,} are fixed."
    if result.invalid:
        text += f" Invalid, for breaking their rule: {result.invalid:,}."
    if result.unchecked:
        text += f" Not checked against their constraint: {result.unchecked:,}."
    if not result.expect:
        return text
    outcome = "Passed" if result.passed else "Failed"
    if result.undecided:
        outcome = "Could not tell"
    return f"{outcome}: {text} Expected: {1 - result.allow:.1%} {result.expect}."


def _result(outcome: "Outcome") -> str:
    if outcome.broken_rule:
        return f"invalid: {outcome.broken_rule}"
    return f"{outcome.result}, unchecked" if outcome.unchecked else outcome.result
