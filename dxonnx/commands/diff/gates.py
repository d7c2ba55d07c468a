"""The gates on one output of a copy."""

import math
from collections.abc import Iterator

from dxonnx.commands.diff.comparison import OutputComparison
from dxonnx.commands.diff.equality import Equality
from dxonnx.commands.diff.limits import Limits
from dxonnx.commands.diff.loss_gates import class_gates, drop_gate, loss_gate
from dxonnx.commands.diff.records import COUNTED_LEVELS, OutputDiff, PieceAgreement
from dxonnx.models.pooling import EveryToken
from dxonnx.runs.records import GateResult
from dxonnx.text import counted

GROSS_ERROR = 0.4
"""In spreads, on the median seed. A good int8 ResNet stays under 0.3, and a second softmax lies above 0.5."""
_GROSS_CLASS_ERROR = 1.5
"""In spreads, for one class's score. It shows a broken class that no seed belongs to."""
_GROSS_TOKEN_ERROR = 0.8
"""As a share of the size of a text's vectors. At 1 they are as far off as zeros would be."""
_SEEDS_FOR_CHANNELS = 30
_CHANCE_OF_FEW_SEEDS = 2
"""Fewer seeds measure each channel's spread so roughly that the worst of many can seem up to twice as far off."""
_FEWEST_LEVELS = 10
"""Scores in steps of more than a tenth can neither rank boxes nor be held to a threshold. Eight bits give 256."""
_CHECK_THE_SEEDS = "Check the seeds and the preprocessing"


def fault(subject: str, kind: str, detail: str, value: float | None = None) -> GateResult:
    """Gives a gate that has failed."""
    return GateResult(name=f"{subject}: {kind}", passed=False, value=value, limit=None, detail=detail)


def doubt(subject: str, kind: str, detail: str) -> GateResult:
    """Gives a gate that could not tell."""
    return GateResult(name=f"{subject}: {kind}", passed=False, settled=False, value=None, limit=None, detail=detail)


def output_gates(
    copy: str, comparison: OutputComparison, output: OutputDiff, equality: Equality, limits: Limits, shown_equal: bool
) -> Iterator[GateResult]:
    """Yields the gates of one output. `shown_equal` says that all outputs are equal, on seeds that vary enough."""
    subject = f"{copy}: {output.output}"
    if output.non_finite:
        detail = f"only one of the two is NaN or infinite on {output.non_finite:,} of {output.compared:,} seeds"
        yield GateResult(name=f"{subject}: finite", passed=False, value=output.non_finite, limit=0, detail=detail)
    if 2 * output.compared < comparison.seen:
        seeds = f"{comparison.seen - output.compared:,} of {counted(comparison.seen, 'seed')}"
        yield doubt(subject, "finite", f"neither model's output is finite on {seeds}. {_CHECK_THE_SEEDS}")
    if output.compared == output.non_finite:
        return
    own_rule = comparison.task.fidelity.has_own_rule(comparison.task.choice.stated)
    if limits.exact and not own_rule:
        yield _equal_gate(subject, output, equality)
        if output.equal and not shown_equal and output.error is None:
            # Labels can be equal by chance, on as many seeds as those of a lossy copy can.
            yield loss_gate(subject, output)
        return
    tolerance = limits.given.tolerance if own_rule else limits.tolerance
    if tolerance is not None and output.error is not None:
        yield _error_gate(subject, output, output.error, tolerance, limits)
    elif not own_rule:
        yield from _gross_gates(subject, comparison)
    yield from _neighbour_gates(subject, output)
    if limits.given.min_agreement is not None:
        yield _agreement_gate(subject, output, limits.given.min_agreement)
    elif not limits.lossy and not (output.vectors and output.error is None):
        detail = (
            f"the answer changes by a clear margin on {output.clear_changes:,} of {counted(output.compared, 'seed')}"
        )
        passed = not output.clear_changes
        yield GateResult(name=f"{subject}: answers", passed=passed, value=output.clear_changes, limit=0, detail=detail)
    if shown_equal:
        yield _equal_gate(subject, output, equality)
    elif output.by_pieces and not output.by_pieces.seeds:
        yield doubt(
            subject, "answers", f"neither model finds any {output.by_pieces.pieces} on any seed. {_CHECK_THE_SEEDS}"
        )
    elif limits.lossy:
        yield from _loss_gates(subject, comparison, output, limits)


def _equal_gate(subject: str, output: OutputDiff, equality: Equality) -> GateResult:
    difference = f"its values differ from the original's by up to {equality.difference:.2g} times their spread"
    rounding = "" if equality.rounding is None else f", where rounding moves the original's by {equality.rounding:.2g}"
    if equality.equal:
        detail = f"every value matches within float rounding on {counted(output.compared, 'seed')}"
    elif not equality.settled:
        detail = f"{difference}{rounding}, which is too unstable to tell. Judge it by its loss, with --max-loss"
    elif output.vectors and output.error is None:
        detail = "its vectors have another width. To compare two embedders by their neighbours, pass --task neighbours"
    elif equality.difference == math.inf and not output.non_finite:
        detail = "its values are laid out otherwise, or not finite. If that is meant, pass --max-loss"
    elif output.error is None or output.non_finite:
        detail = f"it gives another answer on {output.compared - output.agreed:,} of {counted(output.compared, 'seed')}"
    else:
        detail = f"{difference}{rounding}. A float32 copy has to be equal: if it is meant to differ, pass --max-loss"
    name = f"{subject}: equal"
    value = equality.difference if equality.difference < math.inf else None
    return GateResult(
        name=name, passed=equality.equal, settled=equality.settled, value=value, limit=None, detail=detail
    )


def _error_gate(subject: str, output: OutputDiff, error: float, tolerance: float, limits: Limits) -> GateResult:
    passed = error <= tolerance
    digits = next((count for count in range(2, 9) if f"{error:.{count}g}" != f"{tolerance:.{count}g}"), 2)
    detail = (
        f"the error is {error:.{digits}g} in the worst channel ({output.worst_channel}), "
        f"{'within' if passed else 'above'} the tolerance of {tolerance:g} ({limits.tolerance_source})"
    )
    by_chance = (
        not passed
        and limits.precision != "full"
        and output.compared < _SEEDS_FOR_CHANNELS
        and max(output.whole_error or 0, error / _CHANCE_OF_FEW_SEEDS) <= tolerance
    )
    if by_chance:
        detail += f", as rounding can make it on so few seeds. Give it {_SEEDS_FOR_CHANNELS} or more"
    name = f"{subject}: error"
    return GateResult(name=name, passed=passed, settled=not by_chance, value=error, limit=tolerance, detail=detail)


def _gross_gates(subject: str, comparison: OutputComparison) -> Iterator[GateResult]:
    """Yields a failure for numbers that are far off, even where the answers hold."""
    error = comparison.error()
    if error is None or comparison.different_outputs < 2:
        return
    tokens = comparison.raw.errors_by_row().max() if isinstance(comparison.raw.original, EveryToken) else 0.0
    if error.typical > GROSS_ERROR:
        value, limit = error.typical, GROSS_ERROR
        detail = f"its numbers are far off: on a typical seed, by {value:.2g} times the original's spread"
    elif comparison.loss.scores_classes and error.furthest > _GROSS_CLASS_ERROR:
        value, limit = error.furthest, _GROSS_CLASS_ERROR
        detail = f"its score in channel {error.furthest_channel} is far off, by {value:.2g} times the original's spread"
    elif tokens > _GROSS_TOKEN_ERROR:
        value, limit = float(tokens), _GROSS_TOKEN_ERROR
        detail = f"the vectors of some tokens are far off, by {value:.2g} times their size"
    else:
        return
    # Few seeds may lie close together by chance, which makes any error look large.
    settled = error.seeds >= _SEEDS_FOR_CHANNELS or value > _CHANCE_OF_FEW_SEEDS * limit
    if not settled:
        detail += f", as it may seem on so few seeds. Give it {_SEEDS_FOR_CHANNELS} or more"
    yield GateResult(name=f"{subject}: error", passed=False, settled=settled, value=value, limit=limit, detail=detail)


def _neighbour_gates(subject: str, output: OutputDiff) -> Iterator[GateResult]:
    vectors = output.vectors
    if vectors is None or vectors.overlap is None:
        return
    passed = vectors.overlap >= vectors.min_mean_overlap
    detail = (
        f"{vectors.overlap:.1%} of each seed's {vectors.neighbours} nearest neighbours stay the same, "
        f"which {'reaches' if passed else 'is below'} the {vectors.min_mean_overlap:.0%} of `min_mean_overlap`"
    )
    name = f"{subject}: neighbours"
    yield GateResult(name=name, passed=passed, value=vectors.overlap, limit=vectors.min_mean_overlap, detail=detail)


def _agreement_gate(subject: str, output: OutputDiff, limit: float) -> GateResult:
    judged = output.by_pieces or PieceAgreement(
        pieces="", seeds=output.compared, agreement=output.agreement, interval=output.agreement_interval
    )
    passed = (judged.agreement or 0) >= limit
    among = counted(judged.seeds, "seed")
    if judged.pieces:
        among = f"the {judged.pieces} of {among}"
    verb = "reaches" if passed else "is below"
    return GateResult(
        name=f"{subject}: agreement",
        passed=passed,
        settled=judged.seeds > 0,
        value=judged.agreement,
        limit=limit,
        interval=judged.interval,
        detail=f"the agreement, {judged.agreement or 0:.1%} of {among}, {verb} {limit:.1%}",
    )


def _loss_gates(subject: str, comparison: OutputComparison, output: OutputDiff, limits: Limits) -> Iterator[GateResult]:
    originals, levels = output.score_levels or (0, 0)
    if levels < _FEWEST_LEVELS and originals == COUNTED_LEVELS:
        detail = f"its scores take only {counted(levels, 'value')}, where the original's take {originals} or more"
        yield fault(subject, "scores", detail, levels)
    yield from class_gates(subject, output)
    given = limits.given
    replaced = given.min_agreement is not None or (given.tolerance is not None and comparison.loss.is_error)
    if given.max_loss is not None or not replaced:
        yield loss_gate(subject, output)
        if output.labelled:
            yield drop_gate(subject, output.labelled, output.max_loss)
