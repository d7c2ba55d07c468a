"""Arrays are the input type of numbers that are neither images nor rows."""

from typing import Any

import numpy as np

from dxonnx.inputs.base import InputType, ReadOptions
from dxonnx.inputs.form import Array, InputRequirements, InputSpec
from dxonnx.inputs.numpy_files import NUMPY_FORMATS, batch_arrays, check_finite
from dxonnx.inputs.plans import ModelInput
from dxonnx.inputs.seeds import Seeds


class ArrayType(InputType):
    """Stores inputs of any shape as they are."""

    name = "array"
    plural = "arrays"
    needed_as = "arrays"
    formats = NUMPY_FORMATS
    default_constraints = ("noise",)
    has_free_size = True

    @classmethod
    def from_array(cls, array: Array, source: str, options: ReadOptions) -> tuple[InputSpec, Array]:
        check_finite(array, source)
        whole = array.dtype.kind != "f"
        values = np.array(array, np.int64 if whole else np.promote_types(array.dtype, np.float32))
        low, high = options.settings.range or (float(values.min()), float(values.max()))
        saved = {"format": "npy", "shape": list(array.shape[1:]), **options.framing}
        return InputSpec(cls.name, values.shape[1:], values.dtype.name, low, high, float(whole), saved_as=saved), values

    @classmethod
    def random(
        cls, target: ModelInput, requirements: InputRequirements, count: int, rng: np.random.Generator
    ) -> tuple[InputSpec, Array]:
        values = target.random_tensor(count, rng).astype(np.int64 if target.index_count else np.float32)
        values = values.reshape(count, *values.shape[1:] or (1,))
        return InputSpec(cls.name, values.shape[1:], values.dtype.name, 0, max(int(values.max()), 1)), values

    def as_arrays(self, inputs: Seeds) -> dict[str, Any]:
        return batch_arrays(inputs.values, self.form, inputs.extras)
