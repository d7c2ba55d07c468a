"""`dxonnx replay`."""

import os
import re
from typing import Any

import click

from dxonnx.cli import options, results
from dxonnx.cli.help_layout import Purpose, subcommand

_EXAMPLES = """
# Check that every finding reproduces from its file.
dxonnx replay dxonnx-run --expect reproduced
# See how many are left with new.onnx in the place of a.onnx.
dxonnx replay dxonnx-run a=new.onnx
"""


@subcommand(Purpose.RUNS, "Check a run's findings again, on the same models or new ones.", _EXAMPLES)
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
@options.together(options.config, options.out, options.overwrite, options.junit, options.as_json)
@options.together(options.op_libraries, options.allow_code)
def command(models: tuple[str, ...], **given: Any) -> int:
    """Read each finding of RUN from its file, and have the models judge it alone, run as they were then.

    A new model stands for the old one of its name, or in its place in the list. OLD=NEW says so outright.
    """
    from dxonnx.commands.replay.api import replay

    pairs = [sides for sides in map(_old_and_new, models) if len(sides) == 2]
    if 0 < len(pairs) < len(models):
        raise click.UsageError("Write every model as OLD=NEW, or none.")
    replacements = {old: new for old, new in pairs} or models  # noqa: C416
    return results.run_and_show(replay, "dxonnx-replay", models=replacements, **given)


def _old_and_new(model: str) -> list[str]:
    """Splits `OLD=NEW` into its two sides. The `=` of a setting such as `@opt=none` doesn't split."""
    from dxonnx.model_files.options import KEYS

    path, _, settings = model.rpartition("@")
    if os.path.exists(model) or (os.path.exists(path) and re.fullmatch(r"\w+(=\w+)?(,\w+(=\w+)?)*", settings)):
        return [model]
    return re.split("".join(f"(?<![@,]{key})" for key in KEYS) + "=", model, maxsplit=1)
