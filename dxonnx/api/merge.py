"""`dxonnx.merge`: joins the shards of one search."""

from collections.abc import Sequence

from dxonnx.api.arguments import Location, optional_path, several, with_options
from dxonnx.api.run import Run, open_run
from dxonnx.config import Config
from dxonnx.junit import reporting_errors
from dxonnx.pipeline.merging import check_whole, merge_shards, own_gates


def merge(
    runs: Sequence[Location | Run],
    *,
    out: Location | None = None,
    overwrite: bool = False,
    junit: Location | None = None,
    max_rate: float | None = None,
    max_seed_rate: float | None = None,
    max_accuracy_drop: float | None = None,
    min_coverage: float | None = None,
    baseline: Location | None = None,
) -> Run:
    """One run from all N shards, judged by the gates given here, laid over the shards' own."""
    given = {
        "max_rate": max_rate,
        "max_seed_rate": max_seed_rate,
        "max_accuracy_drop": max_accuracy_drop,
        "min_coverage": min_coverage,
        "baseline": baseline,
    }
    with reporting_errors(junit):
        shards = [open_run(run) for run in several(runs) or ()]
        check_whole(shards)
        gates = with_options(Config(gates=own_gates(shards)), gates=given).gates
        return Run.of(merge_shards(shards, gates, optional_path(out), overwrite, optional_path(junit)))
