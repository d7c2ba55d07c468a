"""`dxonnx diff`."""

from pathlib import Path
from typing import Any

import click

from dxonnx.cli import console, options
from dxonnx.cli.helping import Command
from dxonnx.cli.results import EXIT_CODES

_EXAMPLES = """
# Is the int8 copy the same model? Exits with 0 for yes, 1 for no, and 2 where it can't tell.
dxonnx diff float.onnx int8.onnx --seeds seeds/
# Do onnxruntime's optimizations change the answers?
dxonnx diff float.onnx@opt=none float.onnx@opt=all --seeds seeds/
"""


@click.command(
    "diff", cls=Command, epilog=_EXAMPLES, short_help="Check that a converted or quantized copy is the same model."
)
@click.argument("models", nargs=-1, required=True, type=options.PATH, metavar="ORIGINAL COPY...")
@click.option("--seeds", required=True, type=options.PATH, help="Inputs as for `fuzz`, or random:N, which proves less.")
@options.together(options.config, options.tokenizer, options.task, options.limit, options.copy_limits)
@click.option("--out", type=options.PATH, metavar="DIR", help="For the report and the JSON.  [default: a new one here]")
@options.together(options.overwrite, options.junit, options.as_json)
@options.together(options.op_libraries, options.allow_code)
def command(out: Path | None, as_json: bool, **given: Any) -> int:
    """Run every seed through ORIGINAL and each COPY, compare every output by what it means, and give a verdict."""
    from dxonnx.api.diff import diff
    from dxonnx.reports import write_step_summary
    from dxonnx.reports.diff import summarise_diff

    out = out or options.free_folder("dxonnx-diff", given["overwrite"])
    with console.listener() as on_event:
        result = diff(out=out, on_event=on_event, **given)
    if as_json:
        console.print_json(result.model_dump(mode="json"))
    else:
        console.show([*summarise_diff(result, warnings=False), f"Open {out / 'report.html'}"])
    write_step_summary(summarise_diff(result))
    return EXIT_CODES[result.outcome]
