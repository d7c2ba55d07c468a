"""`dxonnx replay`."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dxonnx.cli import console, options

if TYPE_CHECKING:
    from dxonnx.api.replay import Replay
    from dxonnx.reports.blocks import Block

_LISTED = 20


@click.command("replay", short_help="Judge a run's findings again, on its own or on new models.")
@click.argument("run", type=options.PATH)
@click.argument("models", nargs=-1, metavar="[MODEL|OLD=NEW]...")
@click.option("--expect", type=click.Choice(["reproduced", "fixed"]), help="Fail unless the findings are so.")
@click.option(
    "--allow",
    type=options.SHARE,
    default=0.0,
    metavar="SHARE",
    help="The share that may go against --expect.",
)
@click.option("--finding", "findings", multiple=True, metavar="ID", help="Replay only this one. Repeatable.")
@options.together(options.config, options.as_json)
def command(run: Path, models: tuple[str, ...], as_json: bool, **given: Any) -> int:
    """Read each finding of RUN from its file, and have onnxruntime judge it alone.

    A new model stands for the old one of its name, or in its place in the list. OLD=NEW says so outright.
    """
    from dxonnx.api.replay import replay

    pairs = [model.split("=", 1) for model in models if "=" in model and not os.path.exists(model)]
    if 0 < len(pairs) < len(models):
        raise click.UsageError("Write every model as OLD=NEW, or none.")
    with console.listener() as on_event:
        result = replay(run, {old: new for old, new in pairs} or models, on_event=on_event, **given)  # noqa: C416
    if as_json:
        console.print_json(result.model_dump(mode="json"))
    else:
        console.show(_blocks(result))
    return int(not result.passed)


def _blocks(result: "Replay") -> Iterator["Block"]:
    from dxonnx.reports.blocks import Table, Verdict

    text = f"{result.reproduced:,} of {result.total:,} findings reproduce, and {result.fixed:,} are fixed."
    if result.expect:
        text = f"{'Passed' if result.passed else 'Failed'}: {text} Expected: {1 - result.allow:.1%} {result.expect}."
    yield Verdict(text, result.passed if result.expect else None)
    rows = [[each.old, each.new, "the same file" if each.same else "a new file"] for each in result.models]
    yield Table(["In the run", "Replayed on", ""], rows, text_columns=3)
    counts = Counter((each.constraint or "untouched seeds", each.reproduced) for each in result.findings)
    names = dict.fromkeys(name for name, _ in counts)
    yield Table(
        ["Constraint", "Reproduced", "Fixed"],
        [[n, f"{counts[n, True]:,}", f"{counts[n, False]:,}"] for n in names],
    )
    against = [each for each in result.findings if result.expect and each.reproduced == (result.expect == "fixed")]
    if listed := result.findings if result.total <= _LISTED else against[:_LISTED]:
        rows = [
            [e.id, "reproduced" if e.reproduced else "fixed", str(e.earlier_predictions), str(e.predictions)]
            for e in listed
        ]
        yield Table(["Finding", "Result", "Answers then", "Answers now"], rows, text_columns=4)
