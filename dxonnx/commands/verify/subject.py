"""A model as a VNN-LIB property sees it: flat inputs `X`, and flat outputs `Y`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dxonnx.commands.verify.vnnlib import Cases, Inequality, Query, Specification
from dxonnx.errors import ModelError
from dxonnx.inputs.form import Array
from dxonnx.model_files.file import ModelFile
from dxonnx.proofs.claims import LinearCondition, SeedClaim
from dxonnx.runtimes.base import Runtime

_FLOATS = ("float16", "float32", "float64")


class FlatModel:
    """`X` runs through the model's inputs in their order, and `Y` through its outputs of floats."""

    def __init__(self, file: ModelFile, runtime: Runtime, specification: Specification, property_name: str) -> None:
        self.file = file
        self.runtime = runtime
        self.inputs, self.outputs = specification.inputs, specification.outputs
        self.output_names = [spec.name for spec in file.outputs if spec.dtype in _FLOATS]
        if not self.output_names or any(spec.dtype not in _FLOATS for spec in file.inputs):
            problem = f"{file.name} doesn't take and give floats, so a VNN-LIB property can't speak of it."
            raise ModelError(problem, "Use `dxonnx fuzz` with `properties` in a config.")
        self.shapes = _input_shapes(file, self.inputs)
        self._types = [spec.dtype for spec in file.inputs for _ in range(math.prod(self.shapes[spec.name]))]
        remedy = "Check that the property was written for this model."
        if len(self._types) != self.inputs:
            takes = ", ".join(map(str, file.inputs))
            raise ModelError(f"{property_name} declares {self.inputs:,} inputs, but {file.name} takes {takes}.", remedy)
        first = specification.queries[0]
        if (given := len(self.run(first.low))) != self.outputs:
            problem = f"{property_name} declares {self.outputs:,} outputs, but {file.name} gives {given:,}."
            raise ModelError(problem, remedy)

    def tensors(self, flat: Any) -> dict[str, Any]:
        """Cuts `(..., inputs)`, in NumPy or in torch, into the model's tensors."""
        tensors, start = {}, 0
        for name, shape in self.shapes.items():
            tensors[name] = flat[..., start : start + math.prod(shape)].reshape((*flat.shape[:-1], *shape))
            start += math.prod(shape)
        return tensors

    def run(self, flat: Array) -> Array:
        """Gives the runtime's `Y` for one `X`."""
        tensors = self.tensors(flat)
        with np.errstate(over="ignore"):
            feed = {spec.name: tensors[spec.name].astype(spec.dtype) for spec in self.file.inputs}
        return np.concatenate([np.ravel(each) for each in self.runtime.run(self.output_names, feed)], dtype=np.float64)

    def first_counterexample(self, query: Query, candidates: Array) -> Array | None:
        """Moves `(batch, inputs)` into the query's box, and gives the first that meets a case in the runtime."""
        for flat in self._representable(query, candidates):
            if case_met([query], flat, self.run(flat)) is not None:
                return np.asarray(flat)
        return None

    def _representable(self, query: Query, candidates: Array) -> Array:
        """Rounds to the model's own floats, within the box. A range too narrow to hold one keeps its float64."""
        exact = np.nan_to_num(candidates.astype(np.float64)).clip(query.low, query.high)
        dtype = np.dtype(min(set(self._types)))
        with np.errstate(over="ignore"):
            rounded = exact.astype(dtype)
        rounded = np.where(rounded < query.low, np.nextafter(rounded, dtype.type(np.inf)), rounded)
        rounded = np.where(rounded > query.high, np.nextafter(rounded, dtype.type(-np.inf)), rounded)
        return np.where((query.low <= rounded) & (rounded <= query.high), rounded, exact)

    def claim(self, cases: Cases, with_inputs: bool) -> SeedClaim:
        """Gives the cases as conditions on `Y` or, `with_inputs`, on `Y` followed by `X`."""
        starts = {"Y": 0, "X": self.outputs}

        def condition(each: Inequality) -> LinearCondition:
            return LinearCondition(
                tuple((0, starts[side] + index, weight) for (side, index), weight in each.weights), each.limit
            )

        width = self.outputs + self.inputs * with_inputs
        return SeedClaim.of(([condition(each) for each in case] for case in cases), 1, width)


def speaks_of_inputs(queries: Sequence[Query]) -> bool:
    """Tells whether any condition, beyond the boxes, has an input in it."""
    inequalities = (each for query in queries for case in query.cases for each in case)
    return any(side == "X" for each in inequalities for (side, _), _ in each.weights)


def case_met(queries: Sequence[Query], flat: Array, output: Array) -> list[Inequality] | None:
    """Gives the first case that an `X` and its `Y` meet, among those of the boxes that `X` lies in."""
    values = {"X": flat, "Y": output}
    around = (query for query in queries if ((query.low <= flat) & (flat <= query.high)).all())
    return next((case for query in around for case in query.cases if all(_holds(x, values) for x in case)), None)


def _holds(inequality: Inequality, values: dict[str, Array]) -> bool:
    total = sum(weight * float(values[side][index]) for (side, index), weight in inequality.weights)
    return total > inequality.limit if inequality.is_strict else total >= inequality.limit


def _input_shapes(file: ModelFile, count: int) -> dict[str, tuple[int, ...]]:
    """Gives each free size as 1, but for a lone input's last, which takes what is left of `count`."""
    shapes = {
        spec.name: [size or 1 for size in ((1, None) if spec.shape is None else spec.shape)] for spec in file.inputs
    }
    if len(file.inputs) == 1:
        spec = file.inputs[0]
        declared = (1, None) if spec.shape is None else spec.shape
        free = [axis for axis, size in enumerate(declared) if not size and (axis or len(declared) == 1)]
        if len(free) == 1:
            shapes[spec.name][free[0]] = max(count // math.prod(shapes[spec.name]), 1)
    return {name: tuple(shape) for name, shape in shapes.items()}
