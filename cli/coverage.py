"""`dxonnx coverage`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from dxonnx.cli import console, options
from dxonnx.cli.helping import Command
from dxonnx.text import counted, some

if TYPE_CHECKING:
    from dxonnx.api.coverage import Coverage
    from dxonnx.reports.blocks import Block

_LISTED_UNCOVERED = 6
_LISTED_DEAD = 4
"""As many neurons as fit a table's cell. --json has them all."""

_EXAMPLES = """
# Which share of a model's neurons do the seeds activate?
dxonnx coverage a.onnx --seeds seeds/
# How much of each neuron's range on the training data do they reach?
dxonnx coverage a.onnx --seeds seeds/ --criterion kmnc --profile train/
"""


@click.command(
    "coverage", cls=Command, epilog=_EXAMPLES, short_help="Measure the coverage of a test set, with no search."
)
@options.together(options.models, options.seeds, options.config, options.tokenizer, options.limit, options.criteria)
@click.option(
    "--save-profile",
    type=options.PATH,
    metavar="FILE",
    help="Save what was learnt from --profile's data, to pass in its place later.",
)
@click.option("--select", is_flag=True, help="List a few seeds that cover as much as all of them.")
@click.option("--batch-size", type=options.COUNT, metavar="N", help="Seeds measured at once.")
@options.together(options.overwrite, options.min_coverage, options.device, options.as_json)
@options.together(options.op_libraries, options.allow_code)
def command(as_json: bool, **given: Any) -> int:
    """Measure how much of each model the seeds cover, layer by layer.

    --seeds may be a run folder. Its saved seeds and its findings are then measured, as ssc, svc, vsc and vvc need.
    """
    from dxonnx.api.coverage import coverage

    with console.listener() as on_event:
        result = coverage(on_event=on_event, **given)
    if as_json:
        console.print_json(result.model_dump(mode="json"))
    else:
        console.show(_blocks(result))
    return int(not result.passed)


def _blocks(result: "Coverage") -> Iterator["Block"]:
    from dxonnx.reports.blocks import Table, Verdict, out_of

    for model in dict.fromkeys(entry.model for entry in result.coverage):
        entries = [entry for entry in result.coverage if entry.model == model]
        cells = [{x.layer: out_of(x.covered, x.total) for x in entry.layers} for entry in entries]
        never = {each.layer: each for each in result.uncovered if each.model == model}
        rows = [
            [
                layer,
                *(own.get(layer, "") for own in cells),
                *(
                    (some(never[layer].neurons, _LISTED_UNCOVERED), some(never[layer].dead, _LISTED_DEAD))
                    if layer in never
                    else ("", "")
                ),
            ]
            for layer in dict.fromkeys(name for own in cells for name in own)
        ]
        rows.append(["all", *(out_of(entry.covered, entry.total) for entry in entries), "", ""])
        header = [model, *(entry.criterion for entry in entries)]
        header += ["Never covered", "Dead"] if entries[0].criterion == "nc" else []
        yield Table(header, [row[: len(header)] for row in rows])
    has_neurons = any(entry.criterion == "nc" for entry in result.coverage)
    neurons = " A neuron is one channel of a layer, as in DeepXplore." if has_neurons else ""
    yield f"Measured on {counted(result.seeds, 'seed')}.{neurons}"
    if result.selected is not None:
        yield f"These {len(result.selected):,} cover as much:"
        yield from (f"  {each.seed}" for each in result.selected)
    for gate in result.gates:
        yield Verdict(f"{'Passed' if gate.passed else 'Failed'}: {gate.detail}.", gate.passed)
