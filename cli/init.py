"""`dxonnx init`."""

from pathlib import Path
from typing import Any

import click

from dxonnx.cli import console, options
from dxonnx.cli.help_layout import Purpose, subcommand

_EXAMPLES = """
# Write the config, check and edit it, then search with it.
dxonnx init a.onnx b.onnx --seeds seeds/ -o dxonnx.yaml
dxonnx fuzz a.onnx b.onnx --seeds seeds/ --config dxonnx.yaml
"""


@subcommand(Purpose.START, "Write a commented config for some models and seeds.", _EXAMPLES)
@options.together(options.models, options.seeds, options.config, options.tokenizer, options.limit)
@click.option(
    "-o",
    "--out",
    type=options.PATH,
    default="dxonnx.yaml",
    show_default=True,
    help="The file, or - for stdout.",
)
@options.together(options.overwrite, options.as_json)
@options.together(options.op_libraries, options.allow_code)
def command(out: Path, as_json: bool, **given: Any) -> None:
    """Write down all that `fuzz` would assume of these models and seeds, as a config to check and edit."""
    from dxonnx.commands.init import init

    printed = str(out) == "-"
    with console.listener() as on_event:
        text = init(out=None if printed else out, on_event=on_event, **given)
    if as_json:
        console.print_json({"path": None if printed else str(out), "config": text})
        return
    click.echo(console.plain_lines(text.rstrip() if printed else f"Wrote {out}. Check it, then pass it with --config."))
