"""Tokens: a class for each token of a text, or for each frame. Two models disagree when they tag one otherwise."""

import difflib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dxonnx.config.task_settings import OracleSettings, TokensSettings
from dxonnx.inputs.form import Array
from dxonnx.inputs.texts.codes import to_texts
from dxonnx.tasks.base import Calibration, Clue, Fit, Weight
from dxonnx.tasks.classes import own_names
from dxonnx.tasks.fidelity import Fidelity
from dxonnx.tasks.frames import (
    NO_CLASS,
    TOKEN_CHARACTERS,
    FrameFidelity,
    FrameObjective,
    Frames,
    FrameTask,
    FrameTaskLoss,
    beside_boxes,
    class_count,
    contested,
    fit_heads,
    frame_kind,
)
from dxonnx.tasks.head import Answer, OutputSample
from dxonnx.tasks.losses import Answers, Changes
from dxonnx.tasks.objective import Objective
from dxonnx.text import some

_OUTSIDE = "O"
"""The tag of a token that belongs to no entity."""
_SHOWN_SPANS = 6
_SHOWN_CHARACTERS = 40


def aligned(first: Frames, second: Frames) -> tuple[Array, Array]:
    """Gives the indexes of the tokens that two answers share, which are fewer where the text or its tokens differ."""
    ours, theirs = (np.flatnonzero(frames.best != NO_CLASS) for frames in (first, second))
    if np.array_equal(first.characters, second.characters) or not (first.characters.any() and second.characters.any()):
        shared = np.intersect1d(ours, theirs)
        return shared, shared
    matcher = difflib.SequenceMatcher(
        None, to_texts(first.characters[ours]), to_texts(second.characters[theirs]), False
    )
    pairs = [(a + step, b + step) for a, b, size in matcher.get_matching_blocks() for step in range(size)]
    left, right = np.array(pairs, np.intp).reshape(-1, 2).T
    return ours[left], theirs[right]


@dataclass(frozen=True, kw_only=True)
class Tokens(FrameTask):
    """The task of a tagger. The margin is that of the token on which the models differ most surely."""

    name = "tokens"

    background: int | None
    """The class that marks nothing, `NO_CLASS` where every class marks something, or None until that is known."""

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        if class_count(sample) is None or beside_boxes(sample):
            return None
        if sample.by_token and not sample.is_named("hidden", "embed", "sequence_output", "encoder_output"):
            return Clue(Weight.NAME, "it has scores for each token", certain=bool(sample.file.class_names))
        if frame_kind(sample) != "logits" or sample.is_named("logit"):
            return Clue(Weight.SHAPE, "it has scores for each frame")
        return None

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        of_text = all(sample.by_token for sample in samples)
        heads, names = fit_heads(samples, own_names, of_text)
        section = given.section(TokensSettings).model_copy(update={"classes": heads[0].classes, "of_text": of_text})
        if section.background is None and names and _OUTSIDE in names:
            section = section.model_copy(update={"background": names.index(_OUTSIDE)})
        task = cls.stored(OracleSettings.of(section), section.min_margin, 0, names)
        return Fit(replace(task, width=heads[0].frames * task.frame_width), heads)

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        section = given.section(TokensSettings)
        return cls(
            threshold=threshold,
            width=width,
            classes=section.classes or 2,
            names=tuple(names) if names else None,
            of_text=bool(section.of_text),
            background=section.background,
        )

    def settings(self) -> OracleSettings:
        section = TokensSettings(
            min_margin=self.threshold, background=self.background, classes=self.classes, of_text=self.of_text
        )
        return OracleSettings.of(section)

    def calibrated(self, sample: Calibration) -> Self:
        """Takes a class that the first model gives to most tokens for the background."""
        if self.background is not None:
            return self
        tags = self.frames(np.nan_to_num(sample.scores[:, 0], nan=NO_CLASS)).best
        counts = np.bincount(tags[tags != NO_CLASS], minlength=1)
        return replace(self, background=int(counts.argmax()) if 2 * counts.max() > counts.sum() else NO_CLASS)

    def marks(self, tags: Array) -> Array:
        """Tells which tags mark something."""
        return np.asarray((tags != NO_CLASS) & (tags != self.background))

    def symptoms(self, scores: Array, labels: Array | None) -> dict[int, str]:
        tags = self.frames(np.nan_to_num(scores, nan=NO_CLASS)).best
        symptom = "gives one class to every token of the seeds. Unless they hold nothing to tag, it is broken"
        return dict.fromkeys(np.flatnonzero(~self.marks(tags).any(axis=(0, 2))).tolist(), symptom)

    def decisive(self, frames: Frames) -> Array:
        return np.ones(frames.best.shape, bool)

    def disagreement(self, first: Frames, second: Frames) -> float | None:
        ours, theirs = aligned(first, second)
        first, second = first.take(ours), second.take(theirs)
        changed = first.best != second.best
        return float(contested(first, second)[changed].max()) if changed.any() else None

    def answer(self, summaries: Array, model: int) -> dict[str, object]:
        """Gives each run of tokens with one tag, as its first token's index, its words and the tag."""
        frames = self.frames(summaries[model])
        words = to_texts(frames.characters) if self.of_text else None
        spans = []
        for tag, run in itertools.groupby(range(len(frames.best)), frames.best.__getitem__):
            indexes = list(run)
            first, last = indexes[0], indexes[-1]
            if self.marks(tag):
                where = f"frame {first}" if first == last else f"frames {first}-{last}"
                spans.append([first, "".join(words[first : last + 1]) if words else where, self.name_of(tag)])
        return {"tags": spans}

    def describe(self, answer: Mapping[str, Answer]) -> str:
        spans = [f"{words.strip()[:_SHOWN_CHARACTERS]}: {tag}" for _, words, tag in answer["tags"]]
        return some(spans, _SHOWN_SPANS) if spans else "nothing tagged"

    @property
    def fidelity(self) -> Fidelity:
        return TagFidelity(self)

    @property
    def objective(self) -> Objective:
        return TagObjective(self)


class TagObjective(FrameObjective):
    """Knows which words to edit without a gradient, since a tag depends on its own word above all."""

    task: Tokens

    def doubts(self, reference: Array, text: str) -> Array | None:
        """Puts the tagged words first, and the others by how little their class leads."""
        frames = self.task.frames(reference[0])
        frames = frames.take(frames.best != NO_CLASS)
        if not (self.task.of_text and len(frames.best)):
            return None
        by_lead = (frames.leads.max() - frames.leads) / (np.ptp(frames.leads) or 1)
        by_token = np.where(self.task.marks(frames.best), 1, by_lead)
        doubts = np.zeros(len(text))
        end = 0
        for token, doubt in zip(map(str.strip, to_texts(frames.characters)), by_token, strict=True):
            # The pieces of one character all spell the whole of it, so a token is only looked for close by.
            start = text.find(token, end)
            if start >= 0 and not any(map(str.isalnum, text[end:start][TOKEN_CHARACTERS:])):
                end = start + len(token)
                doubts[start:end] = doubt
        return doubts


class TagFidelity(FrameFidelity):
    """Counts agreement by the tokens that either model tags, since the background would hide a blind copy."""

    pieces = "tagged tokens"


class TagLoss(FrameTaskLoss):
    """The expected share of a seed's tags that are lost or invented. The background doesn't count."""

    limit = 0.02
    of = "the tags"
    most_trials = 2
    scores_classes = True
    task: Tokens

    def measure(self, original: Array, copy: Array) -> Changes:
        expected, given = self.task.frames(original), self.task.frames(copy)
        seeds = (self._on_one_seed(expected.take(row), given.take(row)) for row in range(len(copy)))
        losses, shares, answers = zip(*seeds, strict=True)
        kept = np.array(shares)
        return Changes(np.array(losses)[:, None], ~(kept < 1), kept, Answers.joined(list(answers)))

    def _on_one_seed(self, original: Frames, copy: Frames) -> tuple[float, float, Answers]:
        ours, theirs = aligned(original, copy)
        # A token that the copy doesn't have has lost its tag.
        given = np.full(len(original.best), NO_CLASS)
        given[ours] = copy.best[theirs]
        tagged = self.task.marks(original.best)
        at_stake = tagged | self.task.marks(given)
        beliefs = self.beliefs(original)
        lost = beliefs[:, 0] - (beliefs * (original.classes == given[:, None])).sum(axis=1)
        same = original.best == given
        answers = Answers(original.best[tagged], (beliefs[:, 0] - beliefs[:, 1])[tagged], same[tagged])
        invented = int(self.task.marks(np.delete(copy.best, theirs)).sum())
        count = int(at_stake.sum()) + invented
        if not count:
            return np.nan, np.nan, answers
        return float(lost[at_stake].sum() + invented) / count, float(same[at_stake].sum()) / count, answers
