"""A text as a report shows it."""

from collections.abc import Sequence

from dxonnx.inputs.base import Passage
from dxonnx.text import plain

_CONTEXT = 150
"""In characters: what is kept of a long passage at each of its ends."""
_VISIBLE = str.maketrans(
    {" ": "\N{OPEN BOX}", "\t": "\N{RIGHTWARDS ARROW TO BAR}", "\N{NO-BREAK SPACE}": "\N{SHOULDERED OPEN BOX}"}
)


def shortened(passages: Sequence[Passage]) -> list[Passage]:
    """Changed whitespace gets a sign, and nothing can reorder the line."""

    def shown(passage: Passage) -> str:
        text = passage.text.translate(_VISIBLE) if passage.changed else passage.text
        if len(text) > 3 * _CONTEXT:
            text = f"{text[:_CONTEXT]} […] {text[-_CONTEXT:]}"
        return "\n".join(map(plain, text.split("\n")))

    return [Passage(shown(passage), passage.changed) for passage in passages]
