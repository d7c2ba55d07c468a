"""CTC: a reader of text or speech. Two models disagree when greedy decoding gives other lines."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from dxonnx.config.task_settings import CtcSettings, OracleSettings
from dxonnx.errors import ConfigError
from dxonnx.inputs.form import Array
from dxonnx.model_files.descriptions.label_lists import read_labels
from dxonnx.tasks.base import Calibration, Clue, Fit, Weight
from dxonnx.tasks.fidelity import Fidelity
from dxonnx.tasks.frames import (
    NO_CLASS,
    SURE,
    FrameFidelity,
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

_BLANKS = ("", "<blank>", "<blk>", "<pad>", "[PAD]")
_FEWEST_CLASSES = 8
_LEAST_BLANKS = 0.3
_LONGEST_PEAK = 2.5
"""A reader gives the blank to at least that share of the frames, and a character to at most so many on average."""
_LEAST_COST = 0.25
"""Of a changed line. PP-OCRv4 is right on most of its near ties, so its odds alone would pass a copy that loses 9%."""
_SHOWN_CHARACTERS = 120


def decode(classes: Array, blank: int) -> Array:
    """Gives the indexes of the frames at which a character of the line starts."""
    starts = np.diff(classes, prepend=NO_CLASS) != 0
    return np.flatnonzero(starts & (classes != blank) & (classes != NO_CLASS))


def _alphabet(sample: OutputSample, count: int) -> tuple[str, ...] | None:
    """Gives a model's classes. A list may leave out the blank in front and, as PaddleOCR's do, a space at the end."""
    given = sample.settings.labels
    listed = read_labels(Path(given)) if isinstance(given, str) else given
    names = listed or sample.file.alphabet or sample.file.class_names or ()
    fitting = (each for each in (names, ("", *names), ("", *names, " ")) if len(each) == count)
    alphabet = next(fitting, None) if names else None
    if listed and alphabet is None:
        problem = f"{sample.file.name} has {count:,} classes, but its `labels` lists {len(listed):,}."
        raise ConfigError(problem, "List its characters in order, with or without the blank in front.")
    return alphabet


def _has_peaks(sample: OutputSample, classes: int) -> bool:
    """Tells whether the first or the last class fills the gaps between short peaks of several others."""
    frames = sample.finite.reshape(-1, classes)
    best = frames.argmax(axis=1)
    blank = max((0, classes - 1), key=lambda end: np.count_nonzero(best == end))
    peaks = best[decode(best, blank)]
    # A short input's frames may have been stretched.
    lengths = np.count_nonzero((best != blank) & np.diff(frames, axis=0, prepend=np.nan).any(axis=1))
    is_sparse = lengths <= _LONGEST_PEAK * len(peaks) and np.mean(best == blank) >= _LEAST_BLANKS
    return bool(is_sparse) and len(set(peaks)) > 2


@dataclass(frozen=True, kw_only=True)
class Ctc(FrameTask):
    """The task of a line reader.

    The margin is how sure of their frames the models have to be taken for the lines to differ.
    """

    name = "ctc"

    blank: int | None
    """None until the seeds have shown it."""

    @classmethod
    def recognise(cls, sample: OutputSample) -> Clue | None:
        classes = class_count(sample)
        if classes is None or sample.by_token or beside_boxes(sample):
            return None
        if 0 <= classes - len(sample.file.alphabet) <= 2 < classes:
            return Clue(Weight.GRAPH, "it has scores for each character of the model's alphabet", certain=True)
        if sample.is_named("ctc"):
            return Clue(Weight.NAME, "of its name")
        if classes < _FEWEST_CLASSES or not _has_peaks(sample, classes):
            return None
        are_scores = frame_kind(sample) != "logits" or sample.is_named("logit")
        return Clue(Weight.VALUES if are_scores else Weight.SHAPE, "its frames are blanks with short peaks between")

    @classmethod
    def fit(cls, samples: Sequence[OutputSample], given: OracleSettings) -> Fit:
        heads, names = fit_heads(samples, _alphabet, reads_text=False)
        section = given.section(CtcSettings).model_copy(update={"classes": heads[0].classes})
        if section.blank is not None and section.blank >= heads[0].classes:
            problem = f"`oracle.ctc.blank` is {section.blank}, but the models have {heads[0].classes:,} classes."
            raise ConfigError(problem, "Give the blank's index, counted from 0.")
        task = cls.stored(OracleSettings.of(section), section.min_margin, 0, names)
        if task.blank is None and names:
            task = replace(task, blank=next((names.index(name) for name in _BLANKS if name in names), None))
        return Fit(replace(task, width=heads[0].frames * task.frame_width), heads)

    @classmethod
    def stored(cls, given: OracleSettings, threshold: float, width: int, names: Sequence[str] | None) -> Self:
        section = given.section(CtcSettings)
        named = tuple(names) if names else None
        return cls(threshold=threshold, width=width, classes=section.classes or 2, names=named, blank=section.blank)

    def settings(self) -> OracleSettings:
        return OracleSettings.of(CtcSettings(min_margin=self.threshold, blank=self.blank, classes=self.classes))

    def calibrated(self, sample: Calibration) -> Self:
        """Takes the first or the last class for the blank, whichever the first model gives more often."""
        if self.blank is not None:
            return self
        best = self.frames(np.nan_to_num(sample.scores[:, 0], nan=NO_CLASS)).best
        return replace(self, blank=max((0, self.classes - 1), key=lambda end: np.count_nonzero(best == end)))

    def line(self, classes: Array) -> list[int]:
        """Decodes one input's frames."""
        return list(classes[decode(classes, self.blank or 0)].tolist())

    def symptoms(self, scores: Array, labels: Array | None) -> dict[int, str]:
        best = self.frames(np.nan_to_num(scores, nan=NO_CLASS)).best
        silent = np.isin(best, (self.blank or 0, NO_CLASS)).all(axis=(0, 2))
        symptom = "reads nothing on any seed. Unless they are empty, it is broken or fed wrongly"
        return dict.fromkeys(np.flatnonzero(silent).tolist(), symptom)

    def decisive(self, frames: Frames) -> Array:
        """Leaves out the frames that would only make a character start sooner or end later."""
        blank = self.blank or 0
        best = np.where(frames.best == NO_CLASS, blank, frames.best)
        padded = np.pad(best, [(0, 0)] * (best.ndim - 1) + [(1, 1)], constant_values=blank)
        # Frames that repeat each other change together.
        count = best.shape[-1]
        starts = np.maximum.accumulate(np.where(frames.repeats, 0, np.arange(count)), axis=-1)
        ends = np.where(np.roll(frames.repeats, -1, axis=-1), count, np.arange(count))
        ends = np.minimum.accumulate(ends[..., ::-1], axis=-1)[..., ::-1]
        before, after = (np.take_along_axis(padded, at, axis=-1) for at in (starts, ends + 2))

        def written(classes: Array) -> Array:
            """Gives the up to two characters that a frame of these classes and the next one add to the line."""
            own = np.where(classes == before, blank, classes)
            following = np.where(after == classes, blank, after)
            return np.where(own == blank, [following, own], [own, following])

        return np.asarray((written(best) != written(frames.classes[..., 1])).any(axis=0))

    def disagreement(self, first: Frames, second: Frames) -> float | None:
        """Settles the frames that differ, the least sure first, and gives the margin at which the lines meet."""
        ours, theirs = first.best.copy(), second.best.copy()
        margins = contested(first, second)
        margin = None
        for frame in sorted(np.flatnonzero(ours != theirs).tolist(), key=margins.__getitem__):
            if self.line(ours) == self.line(theirs):
                break
            margin = float(margins[frame])
            # The same class wins whichever model comes first.
            first_wins = (first.leads[frame], ours[frame]) > (second.leads[frame], theirs[frame])
            ours[frame] = theirs[frame] = ours[frame] if first_wins else theirs[frame]
        return margin

    def answer(self, summaries: Array, model: int) -> dict[str, object]:
        characters = map(self.name_of, self.line(self.frames(summaries[model]).best))
        return {"line": ("" if self.names else " ").join(characters)}

    def describe(self, answer: Mapping[str, Answer]) -> str:
        line = answer["line"]
        return f'"{line[:_SHOWN_CHARACTERS]}{"…" * (len(line) > _SHOWN_CHARACTERS)}"'

    @property
    def fidelity(self) -> Fidelity:
        return FrameFidelity(self)


def _log_likelihood(frames: Frames, beliefs: Array, line: Sequence[int], blank: int) -> float:
    """Sums the probability of all the ways in which the frames spell a line, by CTC's forward algorithm."""
    states = np.full(2 * len(line) + 1, blank)
    states[1::2] = line
    may_skip = np.append([False, False], states[2:] != states[:-2])[: len(states)]
    shares = (beliefs[:, None] * (frames.classes[:, None] == states[:, None])).sum(axis=2)
    paths = np.where(np.arange(len(states)) == 0, 0.0, -np.inf)
    for frame in np.log(shares[(frames.best != NO_CLASS) & ~frames.repeats].clip(np.exp(-SURE))):
        earlier = np.append([-np.inf, -np.inf], paths)
        paths = frame + np.logaddexp.reduce([paths, earlier[1:-1], np.where(may_skip, earlier[:-2], -np.inf)])
    return float(np.logaddexp.reduce(paths[-2:]))


class LineLoss(FrameTaskLoss):
    """The expected share of the lines that are lost.

    A changed line costs by the original's odds for its own over the copy's: least on a tie, and 1 where it is sure.
    """

    limit = 0.03
    of = "the lines"
    task: Ctc

    def measure(self, original: Array, copy: Array) -> Changes:
        expected, given = self.task.frames(original), self.task.frames(copy)
        seeds = (self._on_one_seed(expected.take(row), given.best[row]) for row in range(len(copy)))
        losses, same, answers = zip(*seeds, strict=True)
        return Changes(np.array(losses)[:, None], np.array(same), answers=Answers.joined(list(answers)))

    def _on_one_seed(self, original: Frames, copy: Array) -> tuple[float, bool, Answers]:
        blank = self.task.blank or 0
        expected, given = self.task.line(original.best), self.task.line(copy)
        beliefs = self.beliefs(original)
        kept = np.zeros(len(expected), bool)
        for start, _, size in difflib.SequenceMatcher(None, expected, given, autojunk=False).get_matching_blocks():
            kept[start : start + size] = True
        sureness = (beliefs[:, 0] - beliefs[:, 1])[decode(original.best, blank)]
        answers = Answers(np.array(expected, np.intp), sureness, kept)
        if expected == given:
            # Two empty lines show nothing of a copy.
            return 0.0 if expected else np.nan, True, answers
        own, other = (_log_likelihood(original, beliefs, line, blank) for line in (expected, given))
        sureness_of_line = max(float(np.tanh((own - other) / 2)), 0.0)
        return _LEAST_COST + (1 - _LEAST_COST) * sureness_of_line, False, answers
