"""Whitespace: in a few places, a space is doubled, dropped, added, or becomes a tab or a no-break space."""

import itertools
import re
from collections.abc import Iterator

from dxonnx.constraints.texts.edits import EditConstraint, Site, words_in

_GAPS = ("", " ", "  ", "\t", "\N{NO-BREAK SPACE}")
_SHORTEST_PIECE = 2
"""Of a word that a stray space cuts in two."""


class Whitespace(EditConstraint):
    """Changes, drops or adds up to `max` spaces, but never joins or cuts numbers."""

    kind = "whitespace"
    changed_part = "space"

    def sites(self, text: str) -> list[Site]:
        return sorted([*self._gaps(text), *self._cuts(text)], key=lambda site: (site.start, site.end))

    def _gaps(self, text: str) -> Iterator[Site]:
        """Yields the whitespace between words."""
        for gap in re.finditer(r"(?<=\S)\s+(?=\S)", text):
            between_numbers = text[gap.start() - 1].isdigit() and text[gap.end()].isdigit()
            yield Site(gap.start(), gap.end(), [spacing for spacing in _GAPS if spacing or not between_numbers])

    def _cuts(self, text: str) -> Iterator[Site]:
        """Yields where a space may be added: within a word, and between it and a mark that follows."""
        for start, word in words_in(text):
            end = start + len(word)
            cuts = range(_SHORTEST_PIECE, len(word) - _SHORTEST_PIECE + 1)
            yield Site(start, end, [f"{word[:cut]} {word[cut:]}" for cut in cuts])
            if text.startswith(tuple(".,!?;:"), end):
                yield Site(end, end, [" "])

    def count_edits(self, seed: str, found: str) -> int | str:
        # Every second piece is one character, and the others are the whitespace around those.
        before = re.split(r"(\S)", seed)
        after = re.split(r"(\S)", found)
        if before[1::2] != after[1::2]:
            return "it changes more than whitespace"
        neighbours = itertools.pairwise(["", *before[1::2], ""])
        gaps = zip(before[::2], after[::2], neighbours, strict=True)
        changed = [(old, new, sides) for old, new, sides in gaps if old != new]
        for old, new, sides in changed:
            if new not in _GAPS:
                return f"{new!r} is no gap that it may make"
            if not (old and new) and all(map(str.isdigit, sides)):
                return "it joins or cuts numbers"
        return len(changed)
