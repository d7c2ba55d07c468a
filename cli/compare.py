"""`dxonnx compare`."""

from typing import Any

import click

from dxonnx.cli import options, results
from dxonnx.cli.help_layout import Purpose, Topic, subcommand, topic

_EXAMPLES = """
# Does dxonnx's own search find more than DeepXplore's, with as many model calls?
dxonnx compare a.onnx b.onnx --seeds seeds/ --strategy boundary --strategy deepxplore --mutants 0
"""


@subcommand(Purpose.MEASURE, "Compare search strategies and criteria at equal cost.", _EXAMPLES)
@options.together(options.models, options.seeds, options.config, options.tokenizer, options.constraints, options.limit)
@click.option(
    "--strategy",
    "strategies",
    multiple=True,
    type=options.STRATEGIES,
    help="A search algorithm to compare. Repeatable.  [default: boundary, deepxplore, dlfuzz]",
)
@options.together(options.max_time, topic(Topic.COVERAGE, options.criteria), options.lambda2, options.steps)
@options.option(
    Topic.HARDWARE,
    "--rng-seed",
    "rng_seeds",
    multiple=True,
    type=int,
    metavar="N",
    help="Run once with each. Repeatable.  [default: 0, 1, 2]",
)
@click.option(
    "--mutants",
    type=click.IntRange(min=0),
    metavar="N",
    help="How many faults to plant in copies of the models, for the findings to catch. 0 for none.  [default: 60]",
)
@click.option("--out", type=options.PATH, metavar="DIR", help="For the JSON and the plots.  [default: a new one here]")
@options.together(options.overwrite, options.device, options.as_json)
@options.together(options.op_libraries, options.allow_code)
def command(**given: Any) -> int:
    """Run each strategy unguided and under each criterion, and `random`, at equal numbers of model calls.

    Each searches as `fuzz` would, with 50 steps by default, and then goes round the seeds again until it has had as
    many calls as the costliest.
    """
    from dxonnx.commands.compare.api import compare

    return results.run_and_show(compare, "dxonnx-compare", **given)
