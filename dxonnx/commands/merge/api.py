"""`dxonnx.merge`: joins the shards of one search."""

from collections.abc import Sequence
from pathlib import Path

from dxonnx.commands.arguments import Location, several, with_options
from dxonnx.commands.fuzz.run import Run, open_run
from dxonnx.commands.merge.steps import check_whole, merge_shards, own_gates
from dxonnx.config import Config
from dxonnx.errors import RunError
from dxonnx.outputs import Claim, Layout
from dxonnx.runs.layout import RunLayout, storage_in


class _MergedLayout(RunLayout):
    """A run whose inputs are other runs, and which can't be resumed."""

    remedy = Layout.remedy

    def check_place(self, folder: Path, inputs: Sequence[Path]) -> None:
        if any(folder.resolve().is_relative_to(shard.resolve()) for shard in inputs):
            raise RunError(f"{folder} is one of the shards, or lies in one.", "Choose another --out.")
        super().check_place(folder, inputs)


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
    named = several(runs) or ()
    inputs = [run.folder if isinstance(run, Run) else run for run in named]
    with Claim(out, _MergedLayout(), junit=junit, overwrite=overwrite, inputs=inputs) as claim:
        shards = [open_run(run) for run in named]
        check_whole(shards)
        gates = with_options(Config(gates=own_gates(shards)), gates=given).gates
        return Run.of(merge_shards(shards, gates, storage_in(claim), claim.junit))
