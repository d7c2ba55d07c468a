"""Typos: in each of a few words, one slip of the fingers."""

from collections.abc import Iterator
from functools import cache

from dxonnx.constraints.texts.edits import EditConstraint, Site, changed_words, words_in

_KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_SHORTEST_WORD = 3
"""A shorter word with a typo can't be told from another word."""


@cache
def _keys_beside(letter: str) -> str:
    """Gives the keys around a letter, in its case. Each row of keys starts a little to the right of the one above."""
    for row, keys in enumerate(_KEYBOARD):
        if letter.isascii() and (index := keys.find(letter.lower())) >= 0:
            left = max(index - 1, 0)
            above = _KEYBOARD[row - 1][index : index + 2] if row else ""
            below = _KEYBOARD[row + 1][left : index + 1] if row + 1 < len(_KEYBOARD) else ""
            beside = keys[left:index] + keys[index + 1 : index + 2] + above + below
            return beside.upper() if letter.isupper() else beside
    return ""


def _typos_of(word: str) -> Iterator[str]:
    for index, letter in enumerate(word):
        head = word[:index]
        tail = word[index + 1 :]
        yield head + tail
        yield head + letter + letter + tail
        yield head + tail[:1] + letter + tail[1:]
        yield from (head + key + tail for key in _keys_beside(letter))


def _keys_touch(first: str, second: str) -> bool:
    centres = {key: (row, index + row / 2) for row, keys in enumerate(_KEYBOARD) for index, key in enumerate(keys)}
    if first.isupper() != second.isupper() or not {first.lower(), second.lower()} <= centres.keys():
        return False
    return all(abs(a - b) <= 1 for a, b in zip(centres[first.lower()], centres[second.lower()], strict=True))


def _is_one_typo(old: str, new: str) -> bool:
    at = next((index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    if len(new) < len(old):
        return old[at + 1 :] == new[at:]
    if len(new) > len(old):
        return at > 0 and old[at - 1 :] == new[at:]
    swapped = old[at : at + 2] == new[at : at + 2][::-1] and old[at + 2 :] == new[at + 2 :]
    return swapped or (old[at + 1 :] == new[at + 1 :] and _keys_touch(old[at], new[at]))


class Typos(EditConstraint):
    """Makes typos: a letter is dropped, doubled, swapped with the next, or replaced by a key beside it."""

    kind = "typos"

    def sites(self, text: str) -> Iterator[Site]:
        for start, word in words_in(text):
            if len(word) >= _SHORTEST_WORD:
                yield Site(start, start + len(word), list(_typos_of(word)))

    def count_edits(self, seed: str, found: str) -> int | str:
        changed = changed_words(seed, found)
        if changed is None:
            return "it changes more than the letters of words"
        for old, new in changed:
            if len(old) < _SHORTEST_WORD:
                return f"{old!r} is too short for a typo"
            if not _is_one_typo(old, new):
                return f"{new!r} is not one typo away from {old!r}"
        return len(changed)
