"""Holds the table of input types."""

from dxonnx.inputs.arrays import ArrayType
from dxonnx.inputs.base import InputType
from dxonnx.inputs.form import InputSpec
from dxonnx.inputs.images import ImageType
from dxonnx.inputs.sounds import SoundType
from dxonnx.inputs.tables import TableType
from dxonnx.inputs.texts import TextType

INPUT_TYPES: dict[str, type[InputType]] = {
    each.name: each for each in (TextType, SoundType, ImageType, TableType, ArrayType)
}
"""In the order in which they are offered seeds. A table takes any file that is left, and an array any numbers."""


def input_type(form: InputSpec) -> InputType:
    """Gives the input type that serves a stored form."""
    return INPUT_TYPES[form.kind](form)
