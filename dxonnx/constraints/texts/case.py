"""Case: a few words are written in capitals, in small letters, or with a capital first."""

from collections.abc import Iterator

from dxonnx.constraints.texts.edits import EditConstraint, Site, changed_words, words_in


class LetterCase(EditConstraint):
    """Changes the case of up to `max` words."""

    kind = "case"

    def sites(self, text: str) -> Iterator[Site]:
        for start, word in words_in(text):
            # In some scripts another case has other letters, or adds a mark.
            forms = (word.lower(), word.upper(), word.capitalize())
            same_word = [form for form in forms if form.isalpha() and form.casefold() == word.casefold()]
            yield Site(start, start + len(word), same_word)

    def count_edits(self, seed: str, found: str) -> int | str:
        changed = changed_words(seed, found)
        if changed is None or seed.casefold() != found.casefold():
            return "it changes more than the case of letters"
        for _, new in changed:
            if any(map(str.isupper, new[1:])) and any(map(str.islower, new)) and new != new.upper():
                return f"{new!r} mixes capitals and small letters"
        return len(changed)
