"""`diff`'s gate on an embedding's nearest neighbours."""

from collections.abc import Iterator

from dxonnx.runs.diff_records import OutputDiff
from dxonnx.runs.records import GateResult


def neighbour_gates(copy: str, output: OutputDiff) -> Iterator[GateResult]:
    vectors = output.vectors
    if vectors is None or vectors.overlap is None:
        return
    passed = vectors.overlap >= vectors.min_mean_overlap
    detail = (
        f"{vectors.overlap:.1%} of each seed's {vectors.neighbours} nearest neighbours stay the same, "
        f"which {'reaches' if passed else 'is below'} the {vectors.min_mean_overlap:.0%} of `min_mean_overlap`"
    )
    name = f"{copy}: {output.output}: neighbours"
    yield GateResult(name=name, passed=passed, value=vectors.overlap, limit=vectors.min_mean_overlap, detail=detail)
