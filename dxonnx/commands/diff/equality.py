"""Whether a copy's raw outputs match its original's within float rounding, which is measured and not assumed."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from dxonnx.errors import ModelError
from dxonnx.external_data import is_anchored
from dxonnx.graphs.edits import set_nodes
from dxonnx.graphs.graph import Graph
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.models.model import Model
from dxonnx.models.outputs import Output

_EPSILON = float(np.finfo(np.float32).eps)
_ROUNDINGS_OF_SIZE = 32 * _EPSILON
_SHARE_OF_SPREAD = 2e-5
"""A difference within either of these is rounding in any model, so that most faithful copies need no measuring."""
TIMES_MEASURED = 20
"""Another order of sums moves a faithful export up to a few times as far as a nudge of the last bit does."""
JUMP = 0.05
"""In spreads. A value that moves further has crossed a threshold in the graph, which says nothing of rounding."""
_MOST_COLUMNS = 64
"""Up to this many values may each be a quantity of its own, however small."""
_MOST_ALIGNED_ROWS = 1000
_SUSPECTS = 16
_OTHER_SEEDS = 16
_NUDGES = 4
"""Each has about an even chance of turning a tie as the copy's rounding did."""
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Gather")


@dataclass(frozen=True)
class Equality:
    """Says whether an output matches within float rounding, and by how much it differs."""

    equal: bool
    difference: float = 0.0
    """The largest of any value on any seed, in spreads of that value across the seeds."""
    rounding: float | None = None
    """The same for the original against itself, with its last bits nudged. None where that wasn't measured."""
    settled: bool = True
    """False where the original is so unstable that its own rounding would hide a fault."""


class RawMeter:
    """Compares every value of one output, undecoded. It takes the seeds a batch at a time."""

    def __init__(self, original: Output, copy: Output, seeds: int, like_scales: bool, shares_a_scale: bool) -> None:
        """With `like_scales`, logits and probabilities are both brought to probabilities."""
        self.original = original
        self.copy = copy
        self._like_scales = like_scales
        self._shares_a_scale = shares_a_scale
        self.differences = np.zeros(seeds)
        """Each seed's largest beyond the floor, by the spreads that were known when it came."""
        self._count = 0
        self._origin = self._sum = self._squares = self._largest = self._errors = np.zeros(0)

    def values(self, original: Array, copy: Array) -> tuple[Array, Array]:
        """Takes raw outputs, and gives values in one order. What is not finite alike in both becomes 0."""
        pairs = ((self.original, original), (self.copy, copy))
        first, second = (output.head.every_value(raw, output.file.name) for output, raw in pairs)
        one_score = first.shape != second.shape and min(first.shape[1], second.shape[1]) == 1
        if self.original.head.kind != self.copy.head.kind and (self._like_scales or one_score):
            first, second = (output.head.shared_values(raw, output.file.name) for output, raw in pairs)
        if not np.isfinite(first).all():
            alike = ~np.isfinite(first) & ((first == second) | (np.isnan(first) & np.isnan(second)))
            second = np.where(alike, 0, np.where(np.isfinite(first), second, np.inf))
            first = np.where(np.isfinite(first), first, 0)
        return first, np.nan_to_num(second, nan=np.inf, posinf=np.inf, neginf=-np.inf)

    def add(self, rows: Array, original: Array, copy: Array) -> None:
        """Adds both models' raw outputs on the seeds at `rows`."""
        first, second = self.values(original, copy)
        if not self._count:
            # Sums are taken from the first row, so that a large mean costs no digits.
            self._origin = first[0]
            self._sum = self._squares = self._largest = self._errors = np.zeros_like(self._origin)
        self._count += len(first)
        self._sum = self._sum + (first - self._origin).sum(axis=0)
        self._squares = self._squares + np.square(first - self._origin).sum(axis=0)
        self._largest = np.maximum(self._largest, np.abs(first).max(axis=0))
        self.differences[rows] = self.distance(first, second)
        if first.shape == second.shape:
            self._errors = self._errors + np.square(second - first).sum(axis=0)

    def distance(self, first: Array, second: Array, floored: bool = True) -> Array:
        """Gives each row's largest difference in spreads. With `floored`, those that any rounding explains are 0."""
        if first.shape != second.shape:
            return np.full(len(first), np.inf)
        spreads = np.sqrt((self._squares / self._count - np.square(self._sum / self._count)).clip(0))
        sizes = self._largest
        if self._shares_a_scale or len(sizes) > _MOST_COLUMNS or sizes.max() <= 1:
            # Kernels for sigmoids and softmaxes are exact to a share of 1, and not of a tiny probability.
            sizes = np.maximum(sizes, min(sizes.max(), 1))
        floors = np.maximum(_SHARE_OF_SPREAD * spreads, _ROUNDINGS_OF_SIZE * sizes)
        scales = np.maximum(spreads, np.sqrt(np.mean(np.square(spreads)))) if self._shares_a_scale else spreads
        scales = np.where(scales > floors, scales, np.where(sizes > 0, sizes, sizes.max() or 1))
        if self.original.list_columns:
            second = self._aligned(first, second, scales)
        apart = np.abs(second - first)
        return np.asarray((apart / scales).max(axis=1, where=apart > floors * floored, initial=0))

    def _aligned(self, first: Array, second: Array, scales: Array) -> Array:
        """Puts the rows of the copy's lists in the order of the original's, since rounding may swap near ties."""
        from scipy.optimize import linear_sum_assignment
        from scipy.spatial.distance import cdist

        columns = self.original.list_columns or 1
        if first.shape[1] % columns or first.shape[1] > _MOST_ALIGNED_ROWS * columns or not np.isfinite(second).all():
            return second
        units = scales.reshape(-1, columns).max(axis=0)
        aligned = second.reshape(len(second), -1, columns).copy()
        for index in np.flatnonzero((np.abs(second - first) > _SHARE_OF_SPREAD * scales).any(axis=1)).tolist():
            costs = cdist(first[index].reshape(-1, columns) / units, aligned[index] / units, "cityblock")
            aligned[index] = aligned[index][linear_sum_assignment(costs)[1]]
        return aligned.reshape(second.shape)

    def errors_by_row(self) -> Array:
        """For an output that is a table: each row's root mean square difference, as a share of that row's size."""
        rows = (self.original.shape or (1,))[0]
        squares = self._squares + 2 * self._origin * self._sum + self._count * np.square(self._origin)
        errors, sizes = (each.reshape(rows, -1).sum(axis=1) for each in (self._errors, squares))
        return np.asarray(np.sqrt(errors / np.where(sizes > 0, sizes, 1)))

    def within_the_floor(self) -> Equality:
        """Judges equality by the allowance that every model gets, without measuring its rounding."""
        largest = float(self.differences.max(initial=0))
        return Equality(equal=not largest and bool(self._count), difference=largest)


class Rounding:
    """Measures what rounding does to an original, by running it with the last bit of its weights and inputs changed."""

    def __init__(self, original: Model, copy: Model, seeds: Seeds) -> None:
        self._original = original
        self._copy = copy
        self._seeds = seeds
        self._nudged = functools.cache(self._nudge)

    def of_edit(self, edit: Model) -> "Rounding":
        """Gives the same for an edit of the copy, without nudging the original anew."""
        other = Rounding(self._original, edit, self._seeds)
        other._nudged = self._nudged
        return other

    def nudged(self, model: Model, rng_seed: int) -> Model:
        """Gives a model with the last bit of its weights and inputs changed. Each is made only once."""
        return self._nudged(model, rng_seed)

    def equality(self, meter: RawMeter, compared: Array) -> Equality:
        """Judges an output by the measured rounding. `compared` has the indexes of the seeds that the meter saw."""
        plain = meter.within_the_floor()
        has_trees = any(
            "TreeEnsemble" in kind for model in (self._original, self._copy) for kind in model.file.operators
        )
        # A tree's thresholds are compared and never rounded, so a row that takes another branch is a real difference.
        if not 0 < plain.difference < math.inf or has_trees:
            return plain
        suspects = np.argsort(-meter.differences, kind="stable")[: min(_SUSPECTS, np.count_nonzero(meter.differences))]
        others = np.setdiff1d(compared, suspects)[:_OTHER_SEEDS]
        rows = np.concatenate([suspects, others])
        expected = self._run(self._original, meter.original, rows)
        given = self._run(self._copy, meter.copy, rows)
        differences = meter.distance(*meter.values(expected, given))
        largest = float(differences.max())
        rounding = 0.0
        for moved, nudged in self._nudged_runs(meter, rows, expected, given):
            if np.median(moved) > JUMP:
                return Equality(False, largest, float(np.median(moved)), settled=False)
            rounding = max(rounding, float(moved.max(where=moved <= JUMP, initial=0)))
            # Where a nudge takes the original to the copy's values, that seed hangs on a tie.
            differences = np.minimum(differences, nudged)
            if not 0 < np.count_nonzero(differences > TIMES_MEASURED * rounding) < _SUSPECTS // 2:
                break
        if differences.max() > TIMES_MEASURED * rounding:
            return Equality(False, largest, rounding)
        unseen = np.delete(meter.differences, rows).max(initial=0)
        known = bool(max(differences.max(), unseen) <= JUMP)
        return Equality(known, largest, rounding, settled=known)

    def _nudged_runs(
        self, meter: RawMeter, rows: Array, expected: Array, given: Array
    ) -> Iterator[tuple[Array, Array]]:
        """Yields, for each nudge, how far it moves each seed, and how far that leaves the seed from the copy."""
        for rng_seed in range(_NUDGES):
            # An original that its framework runs shows no weights, and a faithful copy has the same.
            if self._original.file.original and not self._copy.file.original:
                nudged = self._run(self._nudged(self._copy, rng_seed), meter.copy, rows)
                before = meter.values(expected, given)[1]
                first, after = meter.values(expected, nudged)
                yield meter.distance(before, after, floored=False), meter.distance(first, after)
            else:
                nudged = self._run(self._nudged(self._original, rng_seed), meter.original, rows)
                before = meter.values(expected, given)[0]
                after, second = meter.values(nudged, given)
                yield meter.distance(before, after, floored=False), meter.distance(after, second)

    def _run(self, model: Model, output: Output, rows: Array) -> Array:
        return model.raw(self._seeds.take(rows), self._seeds.take_extras(rows), outputs=[output])[0]

    @staticmethod
    def _nudge(model: Model, rng_seed: int) -> Model:
        rng = np.random.default_rng(rng_seed)
        try:
            graph = model.file.graph()
            for tensor in graph.stored_tensors():
                if _is_float_matrix(tensor) and not is_anchored(tensor):
                    tensor.CopyFrom(numpy_helper.from_array(_nudged(numpy_helper.to_array(tensor), rng), tensor.name))
            _nudge_layers_in_files(graph, rng)
            file = model.file.edited(graph.model)
            edit = model.running(file, model.runtime.open_edit(file))
        except ModelError:
            # It has no graph, or its runtime can't run the edit, which leaves its inputs.
            edit = model.running(model.file, model.runtime)
        edit.adapter.alter_feed = lambda feed: {name: _nudged(values, rng) for name, values in feed.items()}
        return edit


def _is_float_matrix(tensor: TensorProto) -> bool:
    return tensor.data_type == TensorProto.FLOAT and len(tensor.dims) > 1


def _nudge_layers_in_files(graph: Graph, rng: np.random.Generator) -> None:
    """Nudges the results of the layers whose weights stay in their files, which moves them about as far."""
    suffix = graph.unused_suffix("nudged")
    nodes = []
    for node in graph.nodes:
        nodes.append(node.proto)
        weights = (graph.stored(name, ("Identity", "Transpose")) for name in node.inputs)
        if node.kind in _LAYERS and any(x is not None and is_anchored(x) and _is_float_matrix(x) for x in weights):
            result, exact, factors = (node.outputs[0] + part for part in ("", suffix, f"{suffix}/factors"))
            node.proto.output[0] = exact
            # An even spread of this width is as large as one step up or down, once it is rounded.
            low, high, seed = 1 - 1.5 * _EPSILON, 1 + 1.5 * _EPSILON, float(rng.integers(2**20))
            nodes.append(helper.make_node("RandomUniformLike", [exact], [factors], low=low, high=high, seed=seed))
            nodes.append(helper.make_node("Mul", [exact, factors], [result]))
    if len(nodes) > len(graph.nodes):
        set_nodes(graph.model, nodes)


def _nudged(values: Array, rng: np.random.Generator) -> Array:
    """Moves floats by one float32 step, up or down. Small whole numbers stay, since they may be ids or masks."""
    if values.dtype.kind != "f":
        return values
    steps = rng.integers(0, 2, values.shape, np.int8).astype(values.dtype) * (2 * _EPSILON) - _EPSILON
    exact = (values == values.round()) & (np.abs(values) < 1 / _EPSILON)
    return np.asarray(np.where(exact, values, values * (1 + steps)), values.dtype)
