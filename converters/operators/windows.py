"""The geometry that convolutions and pools share."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from dxonnx.converters.operators.table import Ints

AutoPad = Literal["NOTSET", "", "SAME_UPPER", "SAME_LOWER", "VALID"]


class Window(NamedTuple):
    """A sliding window, with one entry for each spatial axis."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]

    @property
    def spans(self) -> list[int]:
        """The cells that the dilated kernel reaches across, on each axis."""
        return [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilations, strict=True)]


def window(
    sizes: Sequence[int],
    kernel: Ints,
    auto_pad: AutoPad = "NOTSET",
    pads: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
) -> Window:
    """Gives the window over spatial `sizes`, with the defaults filled in and `auto_pad` worked out."""
    rank = len(kernel)
    pads = list(pads) if pads and auto_pad != "VALID" else [0] * 2 * rank
    found = Window(list(kernel), list(strides or [1] * rank), list(dilations or [1] * rank), pads[:rank], pads[rank:])
    if not auto_pad.startswith("SAME"):
        return found
    totals = [
        max(0, (-(-size // stride) - 1) * stride + span - size)
        for size, stride, span in zip(sizes, found.strides, found.spans, strict=True)
    ]
    return share_padding(found, totals, auto_pad == "SAME_UPPER")


def share_padding(found: Window, totals: Ints, more_after: bool) -> Window:
    """Splits each axis's total padding between its two ends. `more_after` says which gets an odd cell."""
    less = [total // 2 for total in totals]
    more = [total - total // 2 for total in totals]
    return found._replace(before=less, after=more) if more_after else found._replace(before=more, after=less)
