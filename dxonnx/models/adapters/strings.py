"""Drives a model that takes a text as a string, such as a scikit-learn pipeline that starts with a vectoriser."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dxonnx.config.settings import ModelSettings
from dxonnx.errors import SeedError, UnsupportedGraphError
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras
from dxonnx.inputs.texts.codes import is_pair, to_texts
from dxonnx.inputs.types import input_type
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tensors import TensorSpec
from dxonnx.models.adapters.base import Feed
from dxonnx.models.adapters.tensors import TensorAdapter
from dxonnx.models.outputs import Output
from dxonnx.models.preprocessor import NUMPY, Backend, Preprocessor

if TYPE_CHECKING:
    import torch

    from dxonnx.models.torch_form import TorchForm


class StringPreprocessor(Preprocessor):
    """Hands texts on as they are."""

    def __init__(self, file: ModelFile) -> None:
        (self.spec,) = file.inputs
        self.batch_axes = {self.spec.name: 0}
        self.vocabularies = {}
        self.frame = None

    def __call__(self, x: Any, extras: Extras, backend: Backend = NUMPY) -> dict[str, Any]:
        return {self.spec.name: np.array(to_texts(x), object).reshape(len(x), *[1] * len(self.spec.item_shape or ()))}

    def integer_inputs(self) -> list[tuple[TensorSpec, Array]]:
        return []


class StringAdapter(TensorAdapter):
    """Runs many texts in one call. Nothing about a string has a size to vary, or a gradient."""

    @classmethod
    def drives(cls, file: ModelFile, form: InputSpec) -> bool:
        return input_type(form).tokenized and [spec.dtype for spec in file.inputs] == ["str"]

    def _configure(self, settings: ModelSettings) -> None:
        if is_pair(self.form):
            raise SeedError(f"The seeds are pairs, and {self.file.name} takes one text.", "Name one as `input.text`.")
        self.settings = settings
        self.preprocessor = StringPreprocessor(self.file)

    def other_sizes(self, tensors: Feed) -> list[tuple[str, list[list[int]]]]:
        return []

    def torch_form(self, outputs: Sequence[Output], device: "torch.device", trainable: bool) -> "TorchForm":
        raise UnsupportedGraphError(f"{self.file.name} has no torch form.", blockers=["it takes its texts as strings"])
