"""A text is stored as its Unicode code points, with zeros after them up to a length that all the seeds share."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from dxonnx.inputs.form import Array, InputSpec

ROOM_TO_GROW = 64
"""In characters: how much longer than the longest seed a changed text may get."""
PAIR_SEPARATOR = "\t"
"""A pair is stored as one text, with this after the first of the two, which has none of its own."""
_LAST_CODE_POINT = 0x10FFFF


def form_for(texts: Sequence[str], paired: bool = False) -> InputSpec:
    """Gives a stored form that can hold the texts, or the pairs."""
    length = max(map(len, texts)) + ROOM_TO_GROW
    saved_as: dict[str, object] = {"format": "txt"}
    if paired:
        firsts = Counter(text.partition(PAIR_SEPARATOR)[0] for text in texts)
        saved_as |= {"pair": True, "grouped": 2 * list(firsts.values()).count(1) < len(texts)}
    return InputSpec("text", (length,), "int32", 0, _LAST_CODE_POINT, 1.0, saved_as=saved_as)


def is_pair(form: InputSpec) -> bool:
    """Tells whether an input is a pair of texts."""
    return bool(form.saved_as.get("pair"))


def is_grouped(form: InputSpec) -> bool:
    """Tells whether most of the seeds are pairs that share their first text with another."""
    return bool(form.saved_as.get("grouped"))


def parts_of(text: str, form: InputSpec) -> list[str]:
    """Gives the two texts of a pair, or else the one."""
    return list(text.partition(PAIR_SEPARATOR)[::2]) if is_pair(form) else [text]


def to_codes(texts: Sequence[str], length: int) -> Array:
    """Gives the texts' code points as `(texts, length)`. Raises ValueError for a text that is longer."""
    if max(map(len, texts), default=0) > length:
        raise ValueError(f"it is longer than {length:,} characters")
    return np.array(texts, f"U{length}").view(np.int32).reshape(len(texts), length)


def to_texts(values: Array) -> list[str]:
    """Gives the texts in `(texts, length)`, of any type that holds the code points."""
    codes = np.ascontiguousarray(values, np.int32)
    texts: list[str] = codes.view(f"U{codes.shape[1]}")[:, 0].tolist()
    return texts


def to_text(value: Array) -> str:
    """Gives the text of one stored value."""
    return to_texts(value[None])[0]
