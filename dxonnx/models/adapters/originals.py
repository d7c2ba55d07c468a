"""Drives an original: a model that its own framework runs, before any export to ONNX."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras
from dxonnx.model_files.file import ModelFile
from dxonnx.models.adapters.base import Adapter
from dxonnx.models.adapters.streams import StreamAdapter
from dxonnx.models.adapters.strings import StringAdapter
from dxonnx.models.adapters.tensors import TensorAdapter
from dxonnx.models.adapters.texts import TextAdapter
from dxonnx.models.outputs import Output

if TYPE_CHECKING:
    import torch

    from dxonnx.models.torch_form import TorchForm


class _Original(Adapter):
    """Learns what an original gives by running it, since it declares no outputs."""

    has_graph = False

    @classmethod
    def drives(cls, file: ModelFile, form: InputSpec) -> bool:
        return file.original is not None and super().drives(file, form)

    def _learn_signature(self, inputs: Array, extras: Extras) -> None:
        if not self.file.outputs:
            self.file = self.file.with_outputs(self.runtime.outputs_on(self.feed_of(inputs, extras)))
        super()._learn_signature(inputs, extras)


class OriginalStringAdapter(_Original, StringAdapter):
    """Drives an original that takes a text as a string."""


class OriginalTextAdapter(_Original, TextAdapter):
    """Drives an original that takes a text's tokens."""


class OriginalStreamAdapter(_Original, StreamAdapter):
    """Drives an original that takes a clip frame by frame."""


class OriginalAdapter(_Original, TensorAdapter):
    """Drives an original that takes tensors. One from torch gives its own gradients."""

    def torch_form(self, outputs: Sequence[Output], device: "torch.device", trainable: bool) -> "TorchForm":
        from dxonnx.models.torch_form import OriginalGraph, TorchForm

        assert self.file.original is not None
        if trainable or (forward := self.file.original.differentiable(device)) is None:
            return super().torch_form(outputs, device, trainable)
        return TorchForm(OriginalGraph(self.file, forward), self.preprocessor, device)
