"""Which model each finding counts against, and whether one model stands out."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from dxonnx.rates import interval
from dxonnx.runs.records import Finding, ModelInfo, Prediction, RunInfo
from dxonnx.runs.run import RunData
from dxonnx.runtimes.base import HALF_PRECISIONS
from dxonnx.tasks.base import Task

_TWINS_DRIFT = 0.25
"""Rounding to int8 moves a layer's values by a few hundredths, and unrelated layers are about 1.4 apart."""


class Basis(Enum):
    """What a run has to tell the model at fault by, the firmest first. The value says it of that model."""

    ALONE = "breaks"
    NON_FINITE = "gives NaN or infinite output"
    LABELS = "is wrong"
    MAJORITY = "is the odd one out"
    SEED = "changes its answer"
    """Two classifiers agreed on the seed, and one has left that answer. It may well be right to."""
    NONE = ""


@dataclass(frozen=True)
class Blame:
    """Which models a run's findings count against, and on what basis."""

    basis: Basis
    models: dict[str, tuple[int, ...]]
    """By a finding's id, the indexes of the models that it counts against: none, one or several."""
    counts: list[int]
    """The findings against each model."""
    leader: int | None
    """The model that has more against it than any other, by more than chance."""

    @property
    def suspect(self) -> int | None:
        """Gives the leader, where the basis shows a fault in the findings. It may be a sound model all the same."""
        return self.leader if self.basis in (Basis.NON_FINITE, Basis.LABELS, Basis.MAJORITY) else None

    @property
    def ranking(self) -> list[int]:
        """Lists the models' indexes, the one with the most findings against it first."""
        return sorted(range(len(self.counts)), key=lambda index: -self.counts[index])


def assign_blame(run: RunData) -> Blame:
    """Counts each finding against the models at fault, on the firmest basis that the run has."""
    findings = run.findings
    basis = _basis(run)
    models = {finding.id: _at_fault(finding, basis, run.task) for finding in findings}
    tally = Counter(index for indexes in models.values() for index in indexes)
    counts = [tally[index] for index in range(len(run.info.models))]
    is_fair = _searched_alike(run.info) or basis is Basis.NON_FINITE
    fair = [finding for finding in findings if is_fair or finding.origin == "seed"]
    return Blame(basis, models, counts, _leader(fair, models, counts))


def _searched_alike(info: RunInfo) -> bool:
    """Tells whether the search pushed all models alike. If not, only the untouched seeds compare them fairly."""
    tilted = len({model.gradients for model in info.models}) > 1 and info.strategy != "random"
    return not (tilted or info.section("search").get("target_model") or are_twins(info))


def are_twins(info: RunInfo) -> bool:
    """Tells whether there are two models whose layers all match closely, or that are one file run in two ways."""
    if len(info.models) != 2:
        return False
    is_close = max((each.drift for each in info.layer_drift), default=1) < _TWINS_DRIFT
    return is_close or info.models[0].sha256 == info.models[1].sha256


def original_first(info: RunInfo) -> list[ModelInfo]:
    """Gives a model and its copy in the order of `diff`. The copy is the one of lower precision, or else the second."""
    return sorted(info.models, key=lambda model: (model.precision == "int8", model.precision in HALF_PRECISIONS))


def _basis(run: RunData) -> Basis:
    """Chooses the firmest basis that decides most of the run's findings."""
    findings = run.findings
    if len(run.info.models) == 1:
        return Basis.ALONE
    if 2 * run.info.totals.non_finite > len(findings):
        return Basis.NON_FINITE
    if 2 * sum(label_decides(finding, run.task) for finding in findings) > len(findings):
        return Basis.LABELS
    if len(run.info.models) > 2:
        return Basis.MAJORITY
    generated = (finding for finding in findings if finding.origin == "generated")
    has_classes = any(run.task.labels.change(finding.seed_predictions, finding.predictions) for finding in generated)
    return Basis.SEED if has_classes else Basis.NONE


def label_decides(finding: Finding, task: Task) -> bool:
    """Tells whether the seed's label shows which model is wrong.

    A label is for one output. It says nothing where the models agree on that one, and differ on another.
    """
    main = task.labels.main_answers(finding.predictions)
    can_tell = task.labels.is_wrong(finding.predictions[0], finding.label) is not None
    return can_tell and any(answer != main[0] for answer in main)


def _is_broken(answer: Prediction) -> bool:
    """Tells whether an answer is not finite, in any of its outputs."""
    return answer is None or (isinstance(answer, dict) and None in answer.values())


def _at_fault(finding: Finding, basis: Basis, task: Task) -> tuple[int, ...]:
    """Gives the indexes of the models that a finding counts against."""
    answers = list(enumerate(finding.predictions))
    if basis is Basis.ALONE:
        return (0,)
    if finding.kind == "non_finite":
        return tuple(index for index, answer in answers if _is_broken(answer))
    if basis is Basis.LABELS and label_decides(finding, task):
        return tuple(index for index, answer in answers if task.labels.is_wrong(answer, finding.label))
    if basis is Basis.MAJORITY and finding.odd_model is not None:
        return (finding.odd_model,)
    if basis is Basis.SEED:
        return tuple(index for index, answer in answers if answer != finding.seed_predictions[index])
    return ()


def _leader(findings: Sequence[Finding], models: dict[str, tuple[int, ...]], counts: Sequence[int]) -> int | None:
    """Gives the model that is at fault more than each other one by a sign test, if any is.

    A seed's findings tend to go together, so each seed has one vote.
    """
    by_seed: dict[int, Counter[int]] = defaultdict(Counter)
    for finding in findings:
        by_seed[finding.seed_index].update(models[finding.id])
    first = counts.index(max(counts))

    def is_ahead_of(other: int) -> bool:
        more = sum(own[first] > own[other] for own in by_seed.values())
        fewer = sum(own[first] < own[other] for own in by_seed.values())
        return counts[first] > counts[other] and interval(more, more + fewer)[0] > 0.5

    others = [index for index in range(len(counts)) if index != first]
    return first if counts[first] and all(map(is_ahead_of, others)) else None
