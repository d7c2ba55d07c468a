"""A text's words, found in two ways: one for making edits, and one for checking them."""

import itertools
import re
from collections.abc import Iterator


def words_in(text: str) -> Iterator[tuple[int, str]]:
    """Each run of letters, with where it starts."""
    letters = "".join("a" if character.isalpha() else " " for character in text)
    return ((match.start(), text[match.start() : match.end()]) for match in re.finditer("a+", letters))


def changed_words(seed: str, found: str) -> list[tuple[str, str]] | None:
    """Each changed run of letters, before and after. None where anything else has changed."""
    before, after = (["".join(run) for _, run in itertools.groupby(text, str.isalpha)] for text in (seed, found))
    changed = [(old, new) for old, new in itertools.zip_longest(before, after, fillvalue="") if old != new]
    return changed if all(old.isalpha() and new.isalpha() for old, new in changed) else None
