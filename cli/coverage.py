"""`dxonnx coverage`."""

from typing import Any

from dxonnx.cli import options, results
from dxonnx.cli.help_layout import Purpose, Topic, subcommand

_EXAMPLES = """
# Which share of a model's neurons do the seeds activate?
dxonnx coverage a.onnx --seeds seeds/
# How much of each neuron's range on the training data do they reach?
dxonnx coverage a.onnx --seeds seeds/ --criterion kmnc --profile train/
"""


@subcommand(Purpose.MEASURE, "Measure the coverage of a test set, with no search.", _EXAMPLES)
@options.together(options.models, options.seeds, options.config, options.tokenizer, options.limit, options.criteria)
@options.option(
    Topic.OUTPUT,
    "--save-profile",
    type=options.PATH,
    metavar="FILE",
    help="Save what was learnt from --profile's data, to pass in its place later.",
)
@options.option(Topic.OUTPUT, "--select", is_flag=True, help="List a few seeds that cover as much as all of them.")
@options.option(Topic.HARDWARE, "--batch-size", type=options.COUNT, metavar="N", help="Seeds measured at once.")
@options.together(options.min_coverage, options.device, options.out, options.overwrite, options.junit, options.as_json)
@options.together(options.op_libraries, options.allow_code)
def command(**given: Any) -> int:
    """Measure how much of each model the seeds cover, layer by layer.

    --seeds may be a run folder. Its saved seeds and its findings are then measured, as ssc, svc, vsc and vvc need.
    """
    from dxonnx.commands.coverage import coverage

    return results.run_and_show(coverage, "dxonnx-coverage", **given)
