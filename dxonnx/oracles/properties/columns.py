"""The properties that change some columns of a table, and nothing else."""

from collections.abc import Sequence

from dxonnx.constraints.features.rules import matching
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.oracles.properties.base import Property
from dxonnx.text import some, suggest


class ColumnProperty(Property):
    def matching(self, patterns: Sequence[str], form: InputSpec) -> Array:
        if form.features is None:
            raise self.error(f"it is about a table's columns, and the seeds are {form.kind}s.", "Use `bounds`.")
        names = form.features.names
        for pattern in (each for each in patterns if not matching([each], names).size):
            problem = f"{self.model_name} takes no column {pattern!r}."
            raise self.error(problem, f"{suggest(pattern, names)} Its columns: {some(names, 8)}.")
        return matching(patterns, names)
