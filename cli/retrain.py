"""`dxonnx retrain`."""

from typing import Any

import click

from dxonnx.cli import console, options
from dxonnx.cli.helping import Command
from dxonnx.cli.results import EXIT_CODES

_EXAMPLES = """
# Search near the training data, then fine-tune a.onnx on what was found.
dxonnx fuzz a.onnx b.onnx --seeds train/ --out run
dxonnx retrain a.onnx --train train/ --findings run -o better.onnx
"""


@click.command(
    "retrain", cls=Command, epilog=_EXAMPLES, short_help="Fine-tune an ONNX file on its training data and findings."
)
@click.argument("model", type=options.PATH)
@click.option("--train", required=True, type=options.PATH, metavar="DATA", help="The labelled training data.")
@click.option("--findings", required=True, type=options.PATH, metavar="RUN", help="A run, or other labelled inputs.")
@click.option("-o", "--out", required=True, type=options.PATH, metavar="OUT.onnx", help="The file to write.")
@click.option("--test", type=options.PATH, metavar="DATA", help="Held-out data.  [default: x_test, or a part of DATA]")
@click.option("--epochs", type=options.COUNT, default=1, show_default=True, help="Passes over the training data.")
@click.option(
    "--learning-rate", type=options.POSITIVE, default=2e-3, show_default=True, help="The highest learning rate of Adam."
)
@click.option("--batch-size", type=options.COUNT, default=128, show_default=True, help="Samples in a step.")
@click.option("--share", type=options.SHARE, default=0.5, show_default=True, help="How much of a batch is findings.")
@click.option(
    "--refresh/--no-refresh", default=True, help="Search again from the findings as the weights change.  [default: on]"
)
@click.option(
    "--max-accuracy-drop",
    type=options.SHARE,
    default=0.0,
    show_default=True,
    metavar="D",
    help="The accuracy that may be given up for the findings.",
)
@options.together(options.config, options.rng_seed, options.overwrite, options.device, options.as_json)
@options.op_libraries
def command(as_json: bool, rng_seed: int | None, **given: Any) -> int:
    """Write MODEL's own graph with new weights, if held-out data shows that it has kept its accuracy."""
    from dxonnx.api.retrain import retrain
    from dxonnx.reports.blocks import Table, Verdict

    with console.listener() as on_event:
        result = retrain(rng_seed=rng_seed or 0, on_event=on_event, **given)
    if as_json:
        console.print_json(result.model_dump(mode="json"))
        return EXIT_CODES[result.outcome]
    style = ".2%" if result.metric == "accuracy" else ".4g"
    rows = [
        [name, f"{figure.samples:,}", format(figure.before, style), format(figure.after, style)]
        for name, figure in (("held-out data", result.held_out), ("the findings", result.findings))
    ]
    (gate,) = result.gates
    verdict = Verdict(f"{result.outcome.capitalize()}: {gate.detail}.", gate.passed)
    kept = f"The weights keep {result.change_kept:.0%} of the change that training made."
    written = f"Wrote {result.out}." if result.out else "Nothing was written."
    table = Table([f"{result.metric.capitalize()} on", "Samples", "Before", "After"], rows)
    console.show([verdict, table, f"{kept} {written}"])
    return EXIT_CODES[result.outcome]
