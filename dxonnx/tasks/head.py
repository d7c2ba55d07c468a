"""How one model's output is read, so that the models of a run give scores that compare."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from dxonnx.config.settings import OutputKind, OutputSettings
from dxonnx.inputs.form import Array
from dxonnx.inputs.plans import Frame
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tensors import TensorSpec

if TYPE_CHECKING:
    from torch import Tensor

    from dxonnx.graphs.graph import Graph

Answer = Any
"""One model's answer on one input, as plain JSON. None stands for an output that was not finite."""
Holds = Literal["boxes and scores", "listed boxes"]


@dataclass(frozen=True)
class OutputSample:
    """One output of one model, with its values on a few seeds."""

    file: ModelFile
    spec: TensorSpec
    name: str
    """The graph's, or for one tensor of a sequence `name[index]`."""
    settings: OutputSettings
    raw: Array
    """`(seeds, values)`, of whatever type the model gives."""
    shape: tuple[int, ...] | None
    """Of one seed's values, without axes of size 1. None where it differs from seed to seed."""
    labels: frozenset[str] = frozenset()
    """The seeds' distinct labels, if this is the output that they are for."""
    holds: Holds | None = None
    """For a detector's outputs that were made one: what that is a table of."""
    frame: Frame | None = None
    """For a model that is fed images."""
    pooled: bool = False
    """Whether it is one vector that stands for those of the tokens."""
    by_frame: bool = False
    """Whether its first axis runs over the frames of a stream."""
    repeats: int = 1
    """Where seeds differ in size: the most times that a value is repeated along an axis to give `shape`."""
    by_token: bool = False
    """Whether it has a row for each token of a text."""
    of_next_token: bool = False
    """Whether it holds the logits of the token that follows a text."""
    paired: bool = False
    grouped: bool = False
    """Whether the seeds are pairs of texts, and whether most of them share their first text with another."""

    @property
    def ending(self) -> str:
        """Gives the last operator that does more than reshape or cast the output."""
        return self.file.endings[self.spec.name]

    @property
    def floats(self) -> bool:
        """Tells whether the values are floating-point numbers."""
        return bool(self.raw.dtype.kind == "f")

    @property
    def flat(self) -> bool:
        """Tells whether the output is one value, or one row of them, for each seed."""
        return self.shape is not None and len(self.shape) <= 1 and not self.by_frame

    @property
    def finite(self) -> Array:
        """Gives the rows that have only finite values, in float64."""
        return np.asarray(self.raw[np.isfinite(self.raw).all(axis=1)], np.float64)

    @property
    def image_size(self) -> tuple[int | None, ...] | None:
        """Gives the height and width of the model's input, if it takes images."""
        for spec in self.file.inputs:
            shape = spec.item_shape
            if shape is not None and len(shape) == 3:
                return shape[:2] if spec.layout == "nhwc" else shape[1:]
        return None

    def is_named(self, *words: str) -> bool:
        """Tells whether the output's name contains any of the words, in any case."""
        return any(word in self.name.lower() for word in words)


@dataclass(frozen=True)
class FedText:
    """A text as one model read it."""

    first: str
    """The first text of a pair, or else the whole text."""
    tokens: Sequence[str]
    """The characters of each token, with the space before it. Those that the tokenizer adds have none."""


@dataclass(frozen=True)
class TorchHead:
    """Where in a model's torch graph the scores are taken from, and how."""

    source: str
    scores: Callable[..., Tensor]
    """From that tensor as `(batch, values)`. It equals `Head.scores`, up to what the task pays no heed to."""
    beside: tuple[str, ...] = ()
    """Further tensors that `scores` takes, after that one."""
    takes_frame: bool = False
    """Whether `scores` also takes the inputs' `frame`, as a keyword."""


class Head(ABC):
    """Turns one model's raw output into its task's *scores*.

    Every model's head gives scores of the same width and meaning, whatever the order, scale or layout of its output.
    """

    kind: OutputKind
    """How the output is read, as the config's `output` names it."""
    padding: ClassVar[float | None] = None
    """What it needs in a stream's frames past the end of a clip, if it tells those from real ones."""
    reads_text: bool = False
    """Whether each raw row that it gets ends with its `text_columns`."""

    def text_columns(self, text: FedText) -> Array:
        """Gives what it needs to know of an input, as the same count of numbers for each."""
        raise NotImplementedError

    @abstractmethod
    def scores(self, raw: Array, model: str) -> Array:
        """Decodes the output into float64 `(batch, width)`.

        A row is all NaN where the output was not finite. `model` is for errors.
        """

    def scores_at(self, raw: Array, model: str, shape: tuple[int, ...]) -> Array:
        """Gives `scores` for rows that were repeated to the largest shape. Their own may have a batch axis first."""
        return self.scores(raw, model)

    def in_frame(self, frame: Frame | None) -> Self:
        """Gives the head for images that are fed in this frame, where the seeds differ in size."""
        return self

    @property
    def needs_one_size(self) -> bool:
        """Tells whether it can read its output at one size only, so that seeds can't keep their own."""
        return False

    def values(self, raw: Array, model: str) -> Array:
        """Gives the output's own numbers, on their own scale, in the order that the other models' heads use."""
        return self.scores(raw, model)

    def shared_values(self, raw: Array, model: str) -> Array:
        """Gives `values` on a scale that all `kind`s of this task's heads share."""
        return self.values(raw, model)

    def every_value(self, raw: Array, model: str) -> Array:
        """Gives all of the output's numbers, undecoded, in the run's order of classes. Equality is judged on these."""
        return self.values(raw, model)

    def learn_seeds(self, raw: Array) -> None:  # noqa: B027
        """Sees the output on a sample of the seeds, once the model is fed as it will be."""

    def vectors(self, raw: Array) -> Array:
        """Gives the points between which nearness is measured, for a task that compares neighbours."""
        return self.values(raw, "")

    @property
    def names(self) -> tuple[str, ...] | None:
        """Gives the classes in the model's own order, where reading its output takes them."""
        return None

    @property
    def gradient_blocker(self) -> str | None:
        """Says why these scores have no gradient, if they can have none."""
        return None

    @property
    def takes_logarithms(self) -> bool:
        """Tells whether its scores are logits that it works out from probabilities."""
        return self.kind in ("probs", "sigmoid")

    def for_torch(self, graph: Graph, output: str, constant: Callable[[Array], Tensor]) -> TorchHead:
        """Gives the same decoding for the model's torch graph. `constant` puts an array on the graph's device."""
        return TorchHead(output, lambda values: values)

    def amounts(self, scores: Array) -> Array:
        """Turns scores back into the model's own probabilities or values, where `Task.scores_are` such."""
        return scores

    def confidences(self, scores: Array) -> Array:
        """Gives the model's own probability for its answer in each row of scores, and NaN where it has none."""
        return np.full(len(scores), np.nan)

    def label_mismatches(self, raw: Array, labels: Array, model: str) -> int:
        """Counts the rows on which the label that the model gives beside this output is not this head's answer."""
        return len(labels)

    def training_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Gives the loss that retraining lowers, which by default is the mean squared error."""
        return (scores[:, 0] - labels.float()).square().mean()


class PlainHead(Head):
    """Takes the output's values as they are."""

    kind: OutputKind = "values"

    def scores(self, raw: Array, model: str) -> Array:
        if raw.dtype.kind in "OU":
            # Texts are equal or they aren't, and so are their hashes.
            raw = np.vectorize(lambda text: zlib.crc32(str(text).encode()), otypes=[np.float64])(raw)
        return blank_if_not_finite(raw.astype(np.float64))


def blank_if_not_finite(scores: Array) -> Array:
    """Sets each row that has a NaN or an infinity to all NaN, in place, and gives the array."""
    scores[~np.isfinite(scores).all(axis=1)] = np.nan
    return scores
