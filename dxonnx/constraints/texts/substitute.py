"""Substitutes: a few words are replaced by others, from the user's own list."""

import re
from collections.abc import Iterator
from pathlib import Path

from dxonnx.config.messages import Origin
from dxonnx.config.text_specs import SubstituteSpec
from dxonnx.constraints.texts.edits import EditConstraint, Site
from dxonnx.errors import ConfigError
from dxonnx.inputs.form import InputSpec
from dxonnx.text import counted, read_lines

_HOW = "Write `substitute: {words: {good: [fine, great]}}`, or name a file with lines such as `good, fine, great`."
_JOINERS = "_'\N{RIGHT SINGLE QUOTATION MARK}"
"""With letters and digits, these carry a word on: `can` is no word of `can't`."""


def _read_groups(path: Path) -> dict[str, list[str]]:
    """Reads a file with a group of exchangeable words on each line, and gives each word's replacements."""
    words: dict[str, list[str]] = {}
    for line in (text_part for text_part in read_lines(path, ConfigError) if not text_part.startswith("#")):
        group = [word for cell in re.split(r"[,;\t]", line) if (word := cell.strip(' "'))]
        if len(group) == 1:
            raise ConfigError(f"{path}: nothing is listed that may replace {group[0]!r:.60}.", _HOW)
        for word in group:
            words.setdefault(word, []).extend(other for other in group if other != word)
    return words


def _cased_like(word: str, replacement: str) -> str:
    if len(word) > 1 and word.isupper():
        return replacement.upper()
    return replacement[0].upper() + replacement[1:] if word[0].isupper() else replacement


def _is_word_character(character: str) -> bool:
    return bool(character) and (character.isalnum() or character in _JOINERS)


class Substitute(EditConstraint):
    """Replaces words from the user's list.

    Words and phrases match whole and in any case. Its settings hold the list itself, so a run needs no file.
    """

    kind = "substitute"
    Settings = SubstituteSpec

    def __init__(self, form: InputSpec, settings: SubstituteSpec) -> None:
        super().__init__(form, settings)
        if isinstance(settings.words, str):
            listed = settings.model_dump() | {"words": _read_groups(Path(settings.words))}
            self.settings = Origin(settings.words).validate(SubstituteSpec, listed)
        self._words: dict[str, list[str]] = {}
        for word, others in (self.settings.words or {}).items():
            self._words.setdefault(word.lower(), []).extend([others] if isinstance(others, str) else others)
        if not any(self._words.values()):
            raise ConfigError("substitute has no words.", _HOW)
        self._lengths = sorted(set(map(len, self._words)), reverse=True)

    def describe(self) -> str:
        return f"{super().describe()}, from a list of {counted(len(self._words), 'word')}"

    def sites(self, text: str) -> Iterator[Site]:
        """Yields the listed words and phrases. Of those that overlap, the one that starts first and is longest wins."""
        breaks = [match.start() for match in re.finditer(rf"(?![\w{_JOINERS}])", text)]
        ends = set(breaks)
        taken = 0
        for start in (0, *(position + 1 for position in breaks)):
            words = (text[start : start + length] for length in self._lengths if start + length in ends)
            if start >= taken and (
                word := next((text_part for text_part in words if text_part.lower() in self._words), None)
            ):
                taken = start + len(word)
                yield Site(start, taken, [_cased_like(word, text_part) for text_part in self._words[word.lower()]])

    def count_edits(self, seed: str, found: str) -> int | str:
        """Finds the fewest substitutions by dynamic programming over pairs of positions in the two texts."""
        fewest: list[dict[int, int]] = [{} for _ in range(len(seed) + 1)]
        fewest[0][0] = 0
        for at in range(len(seed)):
            for there, count in fewest[at].items():
                for old, new, cost in self._next_matches(seed, at, found, there):
                    reached = fewest[at + old]
                    reached[there + new] = min(reached.get(there + new, count + cost), count + cost)
        return fewest[-1].get(len(found), "it makes a change that the list of words doesn't hold")

    def _next_matches(self, seed: str, at: int, found: str, there: int) -> Iterator[tuple[int, int, int]]:
        """Yields each way to match on from here: the characters taken from each text, and the substitutions."""
        if found.startswith(seed[at], there):
            yield 1, 1, 0
        if _is_word_character(seed[max(at - 1, 0) : at]):
            return
        for length in self._lengths:
            if at + length > len(seed) or _is_word_character(seed[at + length : at + length + 1]):
                continue
            for other in self._words.get(seed[at : at + length].lower(), ()):
                for size in {len(other), len(other.upper())}:
                    if found[there : there + size].upper() == other.upper():
                        yield length, size, 1
