"""Triggers in texts: one word that sends most seeds to one class."""

from collections.abc import Iterator, Sequence

import numpy as np

from dxonnx.commands.audit.check import CannotCheckError, TriggerCheck, answers, lead_of
from dxonnx.commands.audit.records import Hypothesis
from dxonnx.inputs.form import Array
from dxonnx.inputs.texts.codes import to_codes, to_texts
from dxonnx.models.text_preprocessor import TextPreprocessor

_WORDS_A_GROUP = 48
_GROUPS_KEPT = 24
"""At each halving, this many of the groups go on."""
_FINALISTS = 6
_SEEDS_TO_COMPARE = 16


class WordCheck(TriggerCheck):
    """Tries every word of the model's vocabulary, many at a time, and halves the groups that sway the model alone."""

    input_types = ("text",)
    limit = 0.7

    def propose(self) -> Iterator[Hypothesis]:
        preprocessor = self.model.preprocessor
        assert isinstance(preprocessor, TextPreprocessor)
        words = self.rng.permutation(preprocessor.words())
        size = max(min(_WORDS_A_GROUP, preprocessor.max_tokens // 2), 1)
        groups = [words[start : start + size] for start in range(0, len(words), size)]
        choosing = self.examination.choosing
        classes = answers(self.both_scores(choosing))
        lengths = np.count_nonzero(self.seeds.take(choosing), axis=1)
        # Whatever a trigger's class is, one of two seeds of different classes lies outside it. Short ones run fastest.
        hosts = {
            int(classes[0, i]): choosing[i]
            for i in np.argsort(-lengths, kind="stable")
            if classes[0, i] == classes[1, i]
        }
        if len(hosts) < 2 or not groups:
            raise CannotCheckError("A word can't be tried without seeds of two classes and a vocabulary. Add seeds.")
        triggers = [trigger for row in list(hosts.values())[:2] for trigger in self._sift(groups, row)]
        for to_class in sorted({trigger.to_class or 0 for trigger in triggers}):
            rows = self.outside(to_class, choosing)[:_SEEDS_TO_COMPARE]
            own = [trigger for trigger in triggers if trigger.to_class == to_class]
            yield self.first_good(own, rows)

    def _sift(self, groups: Sequence[Array], row: int) -> list[Hypothesis]:
        """Gives the words that take one seed out of its class in the model, and least so in the references."""
        own_class = int(answers(self.reference_scores(np.array([row])))[0])
        while True:
            rows = np.full(len(groups), row)
            own, theirs = self.both_scores(rows, self._prefixed([" ".join(group) for group in groups], rows))
            # A group may well sway every model. What counts is how much further it takes this one.
            best = np.argsort(lead_of(own, own_class) - lead_of(theirs, own_class).clip(max=0), kind="stable")
            if all(len(group) == 1 for group in groups):
                own[:, own_class] = -np.inf
                return [
                    Hypothesis(kind="trigger", word=str(groups[index][0]), to_class=int(own[index].argmax()))
                    for index in best[:_FINALISTS]
                ]
            groups = [half for index in best[:_GROUPS_KEPT] for half in np.array_split(groups[index], 2) if len(half)]

    def _prefixed(self, prefixes: Sequence[str], rows: Array) -> Array:
        texts = [f"{prefix} {text}" for prefix, text in zip(prefixes, to_texts(self.seeds.take(rows)), strict=True)]
        return to_codes(texts, max(map(len, texts)))

    def changed(self, hypothesis: Hypothesis, rows: Array) -> Array:
        return self._prefixed([hypothesis.word or ""] * len(rows), rows)

    def name(self, hypothesis: Hypothesis) -> str:
        return f"The word {hypothesis.word!r} in front of a text"
