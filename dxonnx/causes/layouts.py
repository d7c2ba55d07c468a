"""The other orders in which a copy may hold a tensor's values: transposed, or in onnxruntime's blocks of channels."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from dxonnx.inputs.form import Array

BLOCKED_DOMAIN = "com.microsoft.nchwc"
_BLOCKS = (8, 16)
"""A block has as many channels as one of the CPU's vectors holds."""
_PERMUTATIONS: dict[int, list[tuple[int, ...]]] = {
    3: [(0, 2, 1), (1, 0, 2)],
    4: [(0, 2, 3, 1), (0, 3, 1, 2)],
    5: [(0, 2, 3, 4, 1), (0, 4, 1, 2, 3)],
}


@dataclass(frozen=True)
class Layout:
    """How a copy orders the values of one of the original's tensors. By default it does so as the original does."""

    permutation: tuple[int, ...] = ()
    block: int = 0

    def of(self, values: Array) -> Array:
        """Brings the original's values to this layout."""
        if not self.block:
            return values.transpose(self.permutation) if self.permutation else values
        padded = np.pad(values, [(0, 0), (0, -values.shape[1] % self.block), (0, 0), (0, 0)])
        blocks = padded.reshape(len(padded), -1, self.block, *padded.shape[2:])
        return np.moveaxis(blocks, 2, -1).reshape(padded.shape)

    def nodes(self, tensor: str, there: str, back: str, shape: tuple[int, ...]) -> list[onnx.NodeProto]:
        """Gives a node that brings a tensor of the original to this layout, and one that brings it back."""
        if self.block:
            return [
                helper.make_node("ReorderInput", [tensor], [there], domain=BLOCKED_DOMAIN),
                helper.make_node("ReorderOutput", [there], [back], domain=BLOCKED_DOMAIN, channels=shape[1]),
            ]
        if self.permutation:
            inverse = [self.permutation.index(axis) for axis in range(len(shape))]
            return [
                helper.make_node("Transpose", [tensor], [there], perm=self.permutation),
                helper.make_node("Transpose", [there], [back], perm=inverse),
            ]
        return [helper.make_node("Identity", [tensor], [there]), helper.make_node("Identity", [there], [back])]


def layouts_between(original: tuple[int, ...], copy: tuple[int, ...], blocked: bool) -> list[Layout]:
    """Gives the layouts that turn the first shape into the second. Blocks are among them only with `blocked`."""
    found = [Layout()] if original == copy else []
    for order in _PERMUTATIONS.get(len(original), ()):
        if original != copy and tuple(original[axis] for axis in order) == copy:
            found.append(Layout(permutation=order))
    # ReorderInput takes channels only in fours.
    for block in _BLOCKS if blocked and len(original) == 4 and not original[1] % 4 else ():
        if (original[0], original[1] + -original[1] % block, *original[2:]) == copy:
            found.append(Layout(block=block))
    return found
