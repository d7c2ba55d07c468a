"""`dxonnx audit`."""

from typing import Any

import click

from dxonnx.cli import options, results
from dxonnx.cli.help_layout import Purpose, Topic, subcommand, topic

_EXAMPLES = """
# Is the new version sound, or does it have a backdoor, a blind spot or a polluted class?
dxonnx audit new.onnx --against old.onnx --seeds samples/ --junit junit.xml
"""


@subcommand(Purpose.SEARCH, "Tell a defective classifier from one that is merely different.", _EXAMPLES)
@options.models
@click.option(
    "--against",
    multiple=True,
    type=options.PATH,
    metavar="TRUSTED",
    help="A sound model of the same job. Repeatable.  [default: each model is held against the others]",
)
@options.seeds
@options.option(
    Topic.AIM,
    "--kind",
    "kinds",
    multiple=True,
    type=click.Choice(["trigger", "condition", "class", "segment", "dead"]),
    help="Look only for this kind of defect. Repeatable.  [default: all that suit the seeds]",
)
@click.option(
    "--max-time",
    type=options.POSITIVE,
    metavar="S",
    help="Stop after S seconds. A check that this cuts short can't pass.",
)
@options.option(
    Topic.AIM,
    "--robustness/--no-robustness",
    default=True,
    help="Search each model alone, for the ranking.  [default: on]",
)
@options.together(
    topic(Topic.AIM, options.constraints),
    options.config,
    options.tokenizer,
    options.task,
    options.limit,
    options.rng_seed,
)
@options.together(options.out, options.overwrite, options.junit, options.as_json)
@options.together(options.op_libraries, options.allow_code)
def command(**given: Any) -> int:
    """Look for a systematic defect in each MODEL: a trigger, a condition, a class, a segment or a dead part.

    Each is chosen on half of the seeds, and counted on the others. The seeds need no labels.
    """
    from dxonnx.commands.audit.api import audit

    return results.run_and_show(audit, "dxonnx-audit", **given)
