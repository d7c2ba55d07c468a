"""Punctuation: after a few words, a mark is added, dropped or exchanged."""

import re
from collections.abc import Iterator

from dxonnx.config.text_specs import PunctuationSpec
from dxonnx.constraints.texts.edits import EditConstraint, Site

_REPEATS = (1, 3)
"""A mark stands alone, or three times as in `...` and `!!!`."""


class Punctuation(EditConstraint):
    """Changes the marks before a space or the end, and no others, so that `3.5` and `don't` stay whole."""

    kind = "punctuation"
    Settings = PunctuationSpec
    changed_part = "mark"

    def sites(self, text: str) -> Iterator[Site]:
        marks = self.settings.marks
        endings = ["", *marks, *(mark * _REPEATS[1] for mark in marks if mark in ".!?")]
        for match in re.finditer(r"\S+", text):
            stem = match[0].rstrip(marks)
            if stem:
                yield Site(match.start() + len(stem), match.end(), endings)

    def count_edits(self, seed: str, found: str) -> int | str:
        marks = re.escape(self.settings.marks)
        # Every second piece is the marks after a word, which may be none.
        ending = re.compile(rf"(?<=[^\s{marks}])([{marks}]*)(?=\s|\Z)")
        before = ending.split(seed)
        after = ending.split(found)
        if before[::2] != after[::2]:
            return "it changes more than the marks after words"
        changed = [new for old, new in zip(before[1::2], after[1::2], strict=True) if old != new]
        for new in changed:
            if new and (len(set(new)) > 1 or len(new) not in _REPEATS):
                return f"{new!r} is not one mark"
        return len(changed)
