"""Whether a copy is the same model as its original: `diff`'s gates, and their defaults."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from dxonnx.errors import ConfigError
from dxonnx.model_files.file import ModelFile
from dxonnx.runs.diff_records import COUNTED_LEVELS, OutputDiff, PieceAgreement, Precision
from dxonnx.runs.records import GateResult
from dxonnx.text import counted

_FLOAT_TOLERANCE = 0.15
"""Copies with rounded weights stay under half of this, and broken ones lie above 0.25."""
_INT8_TOLERANCE_A_LAYER = 0.1
_MOST_INT8_TOLERANCE = 0.6
"""Each quantized layer adds noise of its own, so the error of a good copy grows with the root of their number."""
_LEAST_AGREEMENT = 0.9
"""A copy at lower precision changes some close answers. It fails where it clearly changes more than a tenth."""
_SEEDS_FOR_CHANNELS = 30
_CHANCE_OF_FEW_SEEDS = 2
"""Fewer seeds measure each channel's spread so roughly that the worst of many can seem up to twice as far off."""
_FEWEST_LEVELS = 10
"""Scores in steps of more than a tenth can neither rank boxes nor be held to a threshold. Eight bits give 256."""


@dataclass(frozen=True)
class GivenLimits:
    """The limits that the user set. None leaves one to its default."""

    max_loss: float | None = None
    tolerance: float | None = None
    min_agreement: float | None = None

    def __post_init__(self) -> None:
        shares = (self.max_loss or 0, self.min_agreement or 0)
        if not (0 <= (self.tolerance or 0) < math.inf and all(0 <= share <= 1 for share in shares)):
            problem = "`tolerance` is at least 0, and `max_loss` and `min_agreement` are shares from 0 to 1."
            raise ConfigError(problem, "Correct them.")


@dataclass(frozen=True)
class Limits:
    precision: Precision
    tolerance: float
    source: str
    """Where the tolerance came from."""
    min_agreement: float | None


def limits_for(original: ModelFile, copy: ModelFile, given: GivenLimits) -> Limits:
    """The precision is the lower of the two files'."""
    tolerance, min_agreement = given.tolerance, given.min_agreement
    quantized = [file for file in (copy, original) if file.quantized]
    precision: Precision = "half" if original.has_halves or copy.has_halves else "full"
    default = _FLOAT_TOLERANCE
    source = f"the default at {precision} precision"
    if quantized:
        precision = "int8"
        layers = quantized[0].layer_count
        default = round(min(max(_INT8_TOLERANCE_A_LAYER * math.sqrt(layers), default), _MOST_INT8_TOLERANCE), 2)
        source = f"the default for a quantized model of {counted(layers, 'layer')}"
    if tolerance is None:
        return Limits(precision, default, source, min_agreement)
    return Limits(precision, tolerance, "--tolerance", min_agreement)


def repair_advice(original: ModelFile, copy: ModelFile) -> str | None:
    """For a copy whose numbers fail, where `repair` can take it."""
    if original.original or copy.original or not copy.is_coarser_than(original):
        return None
    cause = "a tensor that overflows half precision, or needs more digits"
    if copy.has_calibrated_ranges:
        cause = "calibration, on other data or with other preprocessing than these seeds have"
    elif copy.quantized:
        cause = "a layer whose weights or inputs have outliers, which leave few steps for the rest"
    return f"A likely cause is {cause}. `dxonnx repair` looks for the fault in {copy.name}, and writes a mended file."


def output_gates(copy: str, output: OutputDiff, limits: Limits, numeric: bool) -> Iterator[GateResult]:
    """`numeric` says that the output's task has no answers but its numbers, which the error already judges."""
    subject = f"{copy}: {output.output}"
    if not output.compared:
        detail = "neither model's output is finite on any seed. Check the seeds and the preprocessing"
        yield GateResult(name=f"{subject}: finite", passed=False, settled=False, value=None, limit=None, detail=detail)
        return
    if output.non_finite:
        detail = f"only one of the two is NaN or infinite on {output.non_finite:,} of {output.compared:,} seeds"
        yield GateResult(name=f"{subject}: finite", passed=False, value=output.non_finite, limit=0, detail=detail)
    if output.error is not None:
        yield _error_gate(subject, output, output.error, limits)
    originals, levels = output.score_levels or (0, 0)
    if levels < _FEWEST_LEVELS and originals == COUNTED_LEVELS:
        cause = "as when boxes and scores are quantized in one tensor. Leave the last layers in floats"
        yield fault(subject, "scores", f"its scores take only {counted(levels, 'value')}, {cause}", levels)
    judged = output.by_pieces or _by_seeds(output)
    if not judged.seeds:
        detail = f"neither model finds any {judged.pieces} on any seed. Check the seeds and the preprocessing"
        yield GateResult(name=f"{subject}: answers", passed=False, settled=False, value=None, limit=None, detail=detail)
    elif limits.min_agreement is not None:
        passed = (judged.agreement or 0) >= limits.min_agreement
        yield _agreement(subject, judged, passed, limits.min_agreement, "reaches" if passed else "is below")
    elif output.vectors and output.error is None:
        # Different embedders differ on some seeds. Their neighbours are judged over all of them.
        return
    elif limits.precision == "full":
        count = output.clear_changes
        detail = f"the answer changes by a clear margin on {count:,} of {counted(output.compared, 'seed')}"
        yield GateResult(name=f"{subject}: answers", passed=not count, value=count, limit=0, detail=detail)
    elif not numeric or output.error is None:
        passed = judged.interval[1] >= _LEAST_AGREEMENT
        yield _agreement(subject, judged, passed, _LEAST_AGREEMENT, f"is {'not ' * passed}clearly below the default of")


def _error_gate(subject: str, output: OutputDiff, error: float, limits: Limits) -> GateResult:
    passed = error <= limits.tolerance
    detail = (
        f"the error is {error:.2g} in the worst channel ({output.worst_channel}), "
        f"{'within' if passed else 'above'} the tolerance of {limits.tolerance:g} ({limits.source})"
    )
    by_chance = (
        not passed
        and limits.precision != "full"
        and output.compared < _SEEDS_FOR_CHANNELS
        and max(output.whole_error or 0, error / _CHANCE_OF_FEW_SEEDS) <= limits.tolerance
    )
    if by_chance:
        detail += f", as rounding can make it on so few seeds. Give it {_SEEDS_FOR_CHANNELS} or more"
    name = f"{subject}: error"
    return GateResult(
        name=name, passed=passed, settled=not by_chance, value=error, limit=limits.tolerance, detail=detail
    )


def _by_seeds(output: OutputDiff) -> PieceAgreement:
    """An answer that is all of a piece."""
    return PieceAgreement(
        pieces="", seeds=output.compared, agreement=output.agreement, interval=output.agreement_interval
    )


def _agreement(subject: str, judged: PieceAgreement, passed: bool, limit: float, verb: str) -> GateResult:
    among = f"the {judged.pieces} of " * bool(judged.pieces) + counted(judged.seeds, "seed")
    detail = f"the agreement, {judged.agreement or 0:.1%} of {among}, {verb} {limit:.1%}"
    return GateResult(
        name=f"{subject}: agreement",
        passed=passed,
        value=judged.agreement,
        limit=limit,
        interval=judged.interval,
        detail=detail,
    )


def fault(copy: str, kind: str, detail: str, value: float | None = None) -> GateResult:
    return GateResult(name=f"{copy}: {kind}", passed=False, value=value, limit=None, detail=detail)
