"""The two ends of a model, as a solver needs them: from the stored form to its tensors, and from a tensor to scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from dxonnx.inputs.form import Array
from dxonnx.models.model import Model
from dxonnx.models.outputs import Output
from dxonnx.models.preprocessor import Backend
from dxonnx.proofs.errors import NotCovered
from dxonnx.tasks.class_head import ClassHead, score_source
from dxonnx.tasks.head import PlainHead
from dxonnx.tasks.multilabel import MultilabelHead

FLOAT64 = Backend(
    constant=lambda values: torch.from_numpy(values.astype(np.float64) if values.dtype.kind == "f" else values),
    cast=lambda values, _: torch.as_tensor(values).double(),
    permute=torch.permute,
    texts=lambda indexes, _: indexes,
)
"""Runs a model's preprocessing in float64, with no rounding to its types, and a category as its number."""


def require_plain_arithmetic(model: Model) -> None:
    """Raises `NotCovered` unless the model is a graph that its runtime computes to within float32's rounding."""
    faults = {
        "is no ONNX graph": not model.adapter.has_graph,
        "carries a state": model.adapter.carries_state,
        "computes in fewer than 32 bits": model.file.has_halves or model.runtime.setup.precision not in ("f32", "f64"),
        "rounds its activations": any("Quantize" in kind for kind in model.file.operators),
        "gives other answers when it is asked again or in a batch": model.is_random or model.adapter.batch_sensitive,
    }
    for fault in filter(faults.get, faults):
        raise NotCovered(f"{model.name} {fault}")


@dataclass(frozen=True, eq=False)
class ScoreSource:
    """Says how one output's scores follow from a tensor: `values @ weights + offset`, for its flat values.

    A classifier's are right up to a constant that is added to all of them.
    """

    tensor: str
    """It lies before any last softmax or sigmoid."""
    weights: Array
    """`(values, scores)`."""
    offset: Array
    of_logs: bool = False
    """Whether the tensor holds probabilities, and `values` stands for their logarithms. For a single one, `p`, those
    are of `1 - p` and `p`."""


def score_source_of(model: Model, output: Output) -> ScoreSource:
    """Gives the way to one compared output's scores. The outputs' scores lie side by side in a claim."""
    head = output.head
    if output.item is None and type(head) is PlainHead and output.is_float:
        return ScoreSource(output.spec.name, np.eye(output.width), np.zeros(output.width))
    if output.item is None and isinstance(head, MultilabelHead):
        tensor, kind = score_source(model.file.graph(), output.spec.name, head.kind)
        if kind != "sigmoid":
            return ScoreSource(tensor, np.eye(output.width)[:, head.order], -head.cutoffs)
    if output.item is not None or not isinstance(head, ClassHead):
        raise NotCovered(f"no solver reads the output {output.name!r} of {model.name}")
    if head.kind == "label":
        raise NotCovered(f"{model.name} gives only a label")
    tensor, kind = score_source(model.file.graph(), output.spec.name, head.kind)
    # The head's own reading of logits has its cutoff, its sign and its order of classes.
    reader = ClassHead("logits", head.cutoff, head.texts, head.order, head.negated)
    offset = reader.scores(np.zeros((1, output.width)), model.name)[0]
    weights = reader.scores(np.eye(output.width), model.name) - offset
    return ScoreSource(tensor, weights[1:] if kind == "logit" else weights, offset, kind in ("probs", "sigmoid"))


def largest_cutoff(models: Sequence[Model]) -> float:
    """Gives, in logits, how far from an even chance any of the models' answers changes."""
    heads = [output.head for model in models for output in model.outputs]
    cutoffs = [head.cutoff for head in heads if isinstance(head, ClassHead) and head.cutoff]
    logits = [abs(math.log(cutoff / (1 - cutoff))) for cutoff in cutoffs]
    return max([0.0, *logits, *(float(np.abs(x.cutoffs).max()) for x in heads if isinstance(x, MultilabelHead))])
