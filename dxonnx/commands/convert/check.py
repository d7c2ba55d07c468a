"""Holds an exported file to its source through `diff`, and says why one is refused."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from dxonnx.commands.convert.seeds import example_seeds, made_up_seeds, with_missing_values
from dxonnx.commands.diff.limits import GivenLimits
from dxonnx.commands.diff.report import Diff, diff_page
from dxonnx.commands.diff.steps import DiffPipeline
from dxonnx.config import Config
from dxonnx.converters.frameworks.exports import Export
from dxonnx.converters.frameworks.job import Job
from dxonnx.errors import ModelError
from dxonnx.events import Caution, Listener, ignore
from dxonnx.inputs.form import Array
from dxonnx.inputs.reading import SeedSource
from dxonnx.model_files.reader import open_files
from dxonnx.session import Sources
from dxonnx.text import some

_MOST_NAMED = 10
"""As many rows or columns as fit on a line of a message."""
_SHARE_OF_THE_WORST = 1e-3
"""A seed whose difference is a smaller share of the worst seed's is taken to show only rounding, and is not named."""
_MISSING_VALUES = (
    "Likely cause: the exporter left out the source's rule for missing values. Fill them before they reach "
    "the model. If your inputs never have any, pass --no-missing-values (in Python, missing_values=False)."
)
_SEEDS_TRIED = 32
# Rounding that has built up stays under this share of an output's spread. A wrong branch or operator seldom does.
_MOST_ROUNDING = 0.05

_MISSING = (
    "each of these rows has a missing value, which the export treats otherwise than the source. "
    "Fill missing values before they reach the model, and in the example too."
)
_TREES = (
    "the export works in float32, which moves a value that lies at a tree's threshold to its other side. "
    "Fit the trees without scaling, which they don't need, and on values that float32 holds exactly."
)
_LOST_DIGITS = (
    "the export takes float32, which drops digits that these rows need: they hold large values, or lie at a tie. "
    "Subtract an offset from values such as timestamps before they reach the model. For ties, pass --max-loss."
)
_ROUNDING = "rounding, as the differences are small. If they don't matter to you, pass --tolerance."
_OTHER = (
    "the exporter kept only one side of a Python branch on values, or translated a step wrongly. "
    "Look for what these rows share, and write that step with the framework's own operations."
)


@dataclass(frozen=True)
class CheckedSeeds:
    """One `diff` of the source against its export."""

    pipeline: DiffPipeline
    result: Diff
    is_random: bool

    @property
    def is_equal(self) -> bool:
        """Tells whether every value matches on these seeds, even if they are too few to be evidence."""
        return all(output.equal for output in self.result.copies[0].outputs)

    def wrong_seeds(self) -> Array:
        """Gives the indexes of the seeds on which the export differs."""
        (comparisons,) = self.pipeline.comparisons.values()
        differences = np.max([comparison.raw.differences for comparison in comparisons], axis=0)
        changed = np.any([comparison.badness() for comparison in comparisons], axis=0)
        worst = differences.max(where=np.isfinite(differences), initial=0)
        return np.flatnonzero(changed | (differences > _SHARE_OF_THE_WORST * worst))

    def reasons(self) -> list[str]:
        """Gives a sentence for each gate that didn't pass."""
        return [f"{gate.name}: {gate.detail}." for gate in self.result.gates if not gate.passed]

    def unchecked_outputs(self) -> tuple[str, ...]:
        """Gives the names of the export's outputs that were compared with nothing."""
        export = self.pipeline.model_set.models[1]
        checked = {output.spec.name for output in (*export.outputs, *export.own_labels)}
        return tuple(spec.name for spec in export.file.outputs if spec.name not in checked)

    def page(self) -> str:
        return diff_page(self.result, self.pipeline.seeds)


class ExportCheck:
    """The diffs that an export has to pass. Each method raises `ModelError` where it doesn't."""

    def __init__(self, path: Path, export: Export, job: Job, limits: GivenLimits, on_event: Listener) -> None:
        self._export = export
        self._job = job
        self._limits = limits
        self._on_event = on_event
        models: list[Any] = [export.original, path]
        original, exported = open_files(models)
        self._files = [replace(original, name=job.name), exported]
        self.batch_sizes = {1}
        """Those that the export has been run at. Every `diff` starts with some seeds alone."""
        self.deciding: CheckedSeeds | None = None
        """The diff that refused the export, or else the one that passed it."""

    def on_examples(self, names: Sequence[str] | None) -> CheckedSeeds:
        """Checks every example. Where there is none, or they show no fault but can't tell, random inputs decide."""
        unsettled = None
        if self._job.example is not None:
            self.deciding = self._diff(example_seeds(self._export, self._job.example, names), self._on_event)
            if self.deciding.result.passed:
                return self.deciding
            if self.deciding.result.outcome == "failed" or not self.deciding.is_equal:
                self._refuse(self.deciding)
            unsettled = " ".join(self.deciding.reasons())
        self.deciding = self._diff(made_up_seeds(self._export), ignore, is_random=True)
        if not self.deciding.result.passed:
            self._refuse(self.deciding)
        if self.deciding.result.copies[0].lossy and not self.deciding.is_equal:
            problem = f"Random inputs can't show what the export of {self._job.name} loses on real ones."
            raise ModelError(problem, "Give those with --example.")
        if unsettled:
            self._on_event(Caution(f"The examples show no fault, but random inputs had to decide. {unsettled}"))
        return self.deciding

    def on_missing_values(self, checked: CheckedSeeds) -> int:
        """Checks copies of those seeds that each lack a value, and gives their number."""
        seeds = with_missing_values(checked.pipeline.seeds, checked.pipeline.model_set.models[0])
        if seeds is None:
            return 0
        problem = f"The export of {self._job.name} differs from it when a value is missing"
        try:
            gapped = self._diff(seeds, ignore)
        except ModelError as error:
            raise ModelError(f"{problem}. {error.problem}", _MISSING_VALUES) from error
        # The examples have earned the pass, so these few seeds can only take it away.
        if gapped.result.outcome == "failed":
            self.deciding = gapped
            columns = list(dict.fromkeys(seeds.names[index] for index in gapped.wrong_seeds()))
            where = f" in {some(columns, _MOST_NAMED)}" if columns else ""
            raise ModelError(f"{problem}{where}.", _MISSING_VALUES)
        return len(seeds)

    def _diff(self, seeds: SeedSource, on_event: Listener, is_random: bool = False) -> CheckedSeeds:
        pipeline = DiffPipeline.open(Sources(self._files, seeds), Config(), self._limits, on_event)
        pipeline.model_set.models[1].adapter.alter_feed = self._note_batch_size
        return CheckedSeeds(pipeline, pipeline.run(), is_random)

    def _note_batch_size(self, feed: dict[str, Array]) -> dict[str, Array]:
        self.batch_sizes.add(len(next(iter(feed.values()))))
        return feed

    def _refuse(self, checked: CheckedSeeds) -> NoReturn:
        subject = f"The export of {self._job.name}"
        if checked.result.outcome == "could not tell" and (checked.is_equal or checked.result.copies[0].lossy):
            lines = [f"{subject} may or may not be the same model.", *checked.reasons()]
            raise ModelError("\n".join(lines), "Give more real inputs with --example, and varied ones.")
        wrong = checked.wrong_seeds()
        if not len(wrong):
            remedy = "Write the model so that neither its shapes nor its answers depend on the batch."
            raise ModelError("\n".join([f"{subject} differs from it.", *checked.reasons()]), remedy)
        names = some([checked.pipeline.seeds.names[index] for index in wrong], _MOST_NAMED)
        kind = "random inputs" if checked.is_random else f"examples: {names}"
        where = f"{len(wrong):,} of {checked.result.distinct_seeds:,} {kind}"
        cause = self._export.known_cause or _likely_cause(checked.pipeline, wrong)
        lines = [f"{subject} differs from it on {where}.", *checked.reasons()]
        raise ModelError("\n".join(lines), f"Likely cause: {cause}")


def _likely_cause(pipeline: DiffPipeline, wrong: Array) -> str:
    """Gives a clause and a remedy, from a look at the seeds with the indexes `wrong`."""
    original, export = pipeline.model_set.models
    complete = [index for index in wrong.tolist() if not np.isnan(pipeline.seeds.take(np.array([index]))).any()]
    if not complete:
        return _MISSING
    if any(kind.startswith("TreeEnsemble") for kind in export.file.operators):
        return _TREES
    rows = np.array(complete[:_SEEDS_TRIED])
    values, extras = pipeline.seeds.take(rows), pipeline.seeds.take_extras(rows)
    meters = [comparison.raw for comparison in pipeline.comparisons[export]]
    for meter in meters:
        (exact,), (rounded,), (exported,) = (
            model.raw(inputs, extras, outputs=[output])
            for model, inputs, output in (
                (original, values, meter.original),
                (original, values.astype(np.float32), meter.original),
                (export, values, meter.copy),
            )
        )
        if meter.distance(meter.values(exact, exported)[0], meter.values(rounded, exported)[0]).any():
            return _LOST_DIGITS
    return _ROUNDING if max(meter.differences.max() for meter in meters) < _MOST_ROUNDING else _OTHER
