"""`dxonnx fuzz`."""

from typing import Any

from dxonnx.cli import options, results
from dxonnx.cli.help_layout import Purpose, subcommand

_EXAMPLES = """
# Search for inputs on which three models disagree, then open dxonnx-run/report.html.
dxonnx fuzz a.onnx b.onnx c.onnx --seeds seeds/
# Does a change of lighting change one model's answers?
dxonnx fuzz vendor.onnx --seeds seeds/ --constraint lighting
# In CI: search for a minute at most, and fail if a copy disagrees on over 2% of the unchanged seeds.
dxonnx fuzz float.onnx int8.onnx --seeds seeds/ --max-time 60 --max-seed-rate 0.02
"""


@subcommand(Purpose.SEARCH, "Search for inputs on which the models disagree.", _EXAMPLES)
@options.models
@options.seeds
@options.search
def command(**given: Any) -> int:
    """Change the seeds, within the constraints, until the models disagree. Each such input is a finding.

    With one model, a finding is an input that changes its answer. Findings alone fail nothing: gates do.
    """
    from dxonnx.commands.fuzz.api import fuzz

    return results.run_and_show(fuzz, "dxonnx-run", **given)
