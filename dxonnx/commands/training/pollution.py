"""Finds the class pairs that a suspect model has been taught to confuse, and ranks the samples to blame."""

from collections import Counter
from typing import Literal

import numpy as np
from scipy.special import bdtrc

from dxonnx.inputs.form import Array
from dxonnx.runs.records import Record

Ranking = Literal["dispute", "similarity"]
_CHANCE = 0.001
"""The p-value below which findings are lopsided. It is strict, since many pairs are tested."""
_FEWEST_DISPUTED = 5
_LEAST_SHARE = 0.01
"""A good model itself disputes fewer labels of a pair than this count, or this share of the class."""
_CONFIDENT = 2.0
"""In logits: the trusted model finds its class some seven times likelier than the label."""
_LEAK_RATIO = 10
"""A suspect's leak counts when it is this many times the trusted model's."""
_PAIRS_TRIED = 4
_MOST_PAIRS = 20
"""Each pair costs two searches. The most disputed few always get them, and the others if they have many disputes."""


class ClassPair(Record):
    """Inputs that the trusted model puts in `true_class`, and the suspect in `given_class`."""

    true_class: int
    given_class: int
    disputed: int
    """Training samples labelled `given_class` that the trusted model confidently puts in `true_class`."""
    many: bool
    """Whether those are more than a good model's own mistakes."""
    findings: int = 0
    mirrored: int = 0
    """The findings of the same search with the two models' roles swapped."""
    leak: float = 0.0
    """The suspect's median probability for `given_class`, on samples that are truly of `true_class`."""
    stands_out: bool = False

    def tested(self, findings: int, mirrored: int, leak: float, trusted_leak: float) -> "ClassPair":
        """Gives the pair with its search's figures. Any two models differ, so to stand out the labels must agree.

        A suspect that has learnt the wrong labels by heart is easy to push over. One that has learnt them as a
        share of the class is not, but gives that share to every sample.
        """
        lopsided = findings > 0 and bdtrc(findings - 1, findings + mirrored, 0.5) < _CHANCE
        out = self.many and (lopsided or leak > max(_LEAST_SHARE / 2, _LEAK_RATIO * trusted_leak))
        return self.model_copy(
            update={"findings": findings, "mirrored": mirrored, "leak": leak, "stands_out": bool(out)}
        )


def disputed_pairs(trusted: Array, margins: Array, labels: Array) -> list[ClassPair]:
    """Gives the pairs worth a search, from the trusted model's classes and its `margins` over the labels."""
    sure = margins > _CONFIDENT
    sizes = np.bincount(trusted)
    disputes = Counter(zip(trusted[sure].tolist(), labels[sure].astype(int).tolist(), strict=True))
    pairs = [
        ClassPair(
            true_class=true,
            given_class=given,
            disputed=count,
            many=bool(count >= max(_FEWEST_DISPUTED, _LEAST_SHARE * sizes[true])),
        )
        for (true, given), count in disputes.most_common(_MOST_PAIRS)
    ]
    return [pair for place, pair in enumerate(pairs) if pair.many or place < _PAIRS_TRIED]


def _two_groups(values: Array) -> float:
    """Otsu's threshold: the cut that leaves the least variance within the two sides."""
    ordered = np.sort(values)
    if len(ordered) < 2:
        return -np.inf
    below = np.arange(1, len(ordered))
    sums = np.cumsum(ordered - ordered.mean())[:-1]
    cut = int((sums**2 / (below * (len(ordered) - below))).argmax())
    return float(ordered[cut : cut + 2].mean())


def rankings(similarity: Array, dispute: Array) -> dict[str, Array]:
    """Gives each method's score for the samples with a pair's label. Its own cut-off lies at 0."""
    return {"similarity": similarity - _two_groups(similarity), "dispute": dispute}
