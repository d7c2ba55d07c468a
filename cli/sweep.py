"""`dxonnx sweep`."""

from pathlib import Path
from typing import Any

import click

from dxonnx.cli import console, options
from dxonnx.cli.helping import Command
from dxonnx.cli.results import EXIT_CODES

_EXAMPLES = """
# How many answers do fog and JPEG compression change?
dxonnx sweep float.onnx int8.onnx --seeds seeds/ --condition fog --condition jpeg
"""


@click.command(
    "sweep", cls=Command, epilog=_EXAMPLES, short_help="Measure image models in bad weather and behind a poor camera."
)
@options.models
@click.option("--seeds", required=True, type=options.PATH, help="A folder of images, or a .npy or .npz file of them.")
@click.option(
    "--condition",
    "conditions",
    multiple=True,
    metavar="NAME",
    help="fog, rain, snow, shadow, glare, motion_blur, sensor_noise, jpeg, gamma, low_resolution or perspective, or "
    "several in turn, as in fog+jpeg. Repeatable.  [default: each of the eleven]",
)
@click.option(
    "--max-severity",
    type=click.IntRange(1, 5),
    default=5,
    metavar="S",
    help="The highest severity to try.  [default: 5]",
)
@options.together(options.config, options.task, options.limit, options.rng_seed)
@click.option(
    "--min-kept", type=options.SHARE, metavar="K", help="Fail if a model keeps less than K of its clean answers."
)
@click.option(
    "--min-agreement", type=options.SHARE, metavar="A", help="Fail if a model agrees with the first on less than A."
)
@click.option("--min-accuracy", type=options.SHARE, metavar="A", help="Fail if a model's accuracy is below A.")
@click.option(
    "--out", type=options.PATH, metavar="DIR", help="For the report and the table.  [default: a new one here]"
)
@options.together(options.overwrite, options.junit, options.as_json)
@options.together(options.op_libraries, options.allow_code)
def command(out: Path | None, as_json: bool, **given: Any) -> int:
    """Put every seed under each condition at five severities, and see which answers change. There is no search."""
    from dxonnx.api.sweep import sweep
    from dxonnx.reports import write_step_summary
    from dxonnx.reports.sweep import summarise_sweep

    out = out or options.free_folder("dxonnx-sweep", given["overwrite"])
    with console.listener() as on_event:
        result = sweep(out=out, on_event=on_event, **given)
    if as_json:
        console.print_json(result.model_dump(mode="json"))
    else:
        console.show([*summarise_sweep(result, warnings=False), f"Open {out / 'report.html'}"])
    write_step_summary(summarise_sweep(result))
    return EXIT_CODES[result.outcome]
