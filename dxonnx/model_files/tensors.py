"""One input or output of a model."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. A free size is None, and so is the `shape` of one that declares none."""

    name: str
    dtype: str
    """NumPy's name, `str` for text, `sequence` for a list of tensors, or `map` for ZipMap's list of dicts."""
    shape: tuple[int | None, ...] | None
    batch_axis: int = 0
    """Where an input's batch lies, if it has one."""
    is_state: bool = False
    """Whether it is an input that a model hands itself from one step to the next."""
    index_count: int | None = None
    """For an input of ids: the rows of the smallest table that they pick from."""
    constant: tuple[float, ...] | None = None
    """For an input that the config sets: one value for all of it, or those along its last axis."""

    @property
    def is_pixel_mask(self) -> bool:
        """Whether it is the input by which Hugging Face's models tell an image's pixels from its padding."""
        return self.name == "pixel_mask" and len(self.shape or ()) == 3

    @property
    def item_shape(self) -> tuple[int | None, ...] | None:
        """The shape without the batch axis."""
        return self.shape_without(self.batch_axis if self.has_batch else None)

    def shape_without(self, axis: int | None) -> tuple[int | None, ...] | None:
        """Gives the shape without one axis, or whole where `axis` is None."""
        return self.shape if self.shape is None or axis is None else self.shape[:axis] + self.shape[axis + 1 :]

    @property
    def batch_size(self) -> int | None:
        """The number of rows that it takes, or None where that is free."""
        if not self.has_batch:
            return 1
        return self.shape[self.batch_axis] if self.shape else None

    @property
    def has_batch(self) -> bool:
        """Whether one axis is a batch, as it isn't in a lone vector or a lone image."""
        shape = self.shape
        if shape is None or self.batch_axis or (shape and shape[0] in (None, 1)):
            return True
        one_image = len(shape) == 3 and (shape[0] == 3 or shape[2] in (1, 3)) and (shape[1] or 9) > 8
        return len(shape) > 1 and not one_image

    @property
    def layout(self) -> str | None:
        """`nchw` or `nhwc`, for an input that looks like an image."""
        shape = self.item_shape
        if shape is None or len(shape) != 3:
            return None
        for name, channels, size in (("nchw", shape[0], shape[1:]), ("nhwc", shape[2], shape[:2])):
            if channels in (1, 3) and all(side is None or side > 3 for side in size):
                return name
        return None

    @property
    def image_shape(self) -> tuple[int | None, ...] | None:
        """`(height, width, channels)`, for an input that looks like an image."""
        shape = self.item_shape
        if shape is None or self.layout is None:
            return None
        return (*shape[1:], shape[0]) if self.layout == "nchw" else shape

    def takes(self, values: NDArray[Any]) -> bool:
        """Tells whether an array has its type, and fits its shape."""
        shape = values.shape if self.shape is None else self.shape
        sizes = zip(shape, values.shape, strict=False)
        return values.dtype == self.dtype and len(shape) == values.ndim and all(x in (None, y) for x, y in sizes)

    def __str__(self) -> str:
        sizes = "?" if self.shape is None else ", ".join("N" if s is None else str(s) for s in self.shape)
        return f"{self.name}: {self.dtype} [{sizes}]"
