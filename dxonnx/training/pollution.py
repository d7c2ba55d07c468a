"""Finds the class pairs that a suspect model has been taught to confuse, and ranks the samples to blame."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.special import bdtrc

from dxonnx.inputs.form import Array
from dxonnx.runs.records import Finding, Record

Ranking = Literal["combined", "dispute", "similarity"]
_CHANCE = 0.01
_FEWEST_DISPUTED, _LEAST_SHARE, _LEAST_EXCESS = 5, 0.01, 4
_CONFIDENT = 2.0


class Pair(Record):
    """Inputs that the trusted model puts in `true_class`, and the suspect in `given_class`."""

    true_class: int
    given_class: int
    findings: int
    mirrored: int
    """The findings with the two models' answers the other way round."""
    disputed: int
    """Training samples labelled `given_class` that the trusted model confidently puts in `true_class`."""
    stands_out: bool


def class_pairs(findings: Sequence[Finding], trusted: Array, margins: Array, labels: Array) -> list[Pair]:
    """`trusted` is that model's class for each training sample, and `margins` its lead over the sample's label.

    Any two models differ somewhere, and one of them more readily, so a pair stands out only where the training
    labels also go against the trusted model, and far more often in this direction than in the other.
    """
    counts = Counter((f.predictions[0], f.predictions[1]) for f in findings if f.kind == "disagreement")
    sure = margins > _CONFIDENT
    disputes = Counter(zip(trusted[sure].tolist(), labels[sure].astype(int).tolist(), strict=True))
    pairs = []
    for (true, given), count in counts.most_common():
        assert isinstance(true, int) and isinstance(given, int)
        mirrored, disputed = counts[given, true], disputes[true, given]
        lopsided = bdtrc(count - 1, count + mirrored, 0.5) < _CHANCE
        least = max(_FEWEST_DISPUTED, _LEAST_SHARE * (trusted == true).sum())
        # Two classes may have been swapped, which is many disputes both ways.
        taught = disputed >= max(least, min(_LEAST_EXCESS * disputes[given, true], 5 * least))
        out = bool(taught and (lopsided or disputed >= 5 * least))
        pairs.append(
            Pair(
                true_class=true,
                given_class=given,
                findings=count,
                mirrored=mirrored,
                disputed=disputed,
                stands_out=out,
            )
        )
    return sorted(pairs, key=lambda pair: (not pair.stands_out, -pair.disputed * pair.stands_out))


def _two_groups(values: Array) -> float:
    """Otsu's threshold: the cut that leaves the least variance within the two sides."""
    ordered = np.sort(values)
    if len(ordered) < 2:
        return -np.inf
    below, sums = np.arange(1, len(ordered)), np.cumsum(ordered - ordered.mean())[:-1]
    cut = int((sums**2 / (below * (len(ordered) - below))).argmax())
    return float(ordered[cut : cut + 2].mean())


def rankings(similarity: Array, dispute: Array) -> dict[str, Array]:
    """Each method's score for the samples with a pair's label, in standard deviations past its own cut-off."""
    scaled = {
        "similarity": (similarity - _two_groups(similarity)) / (similarity.std() or 1),
        "dispute": dispute / (dispute.std() or 1),
    }
    return scaled | {"combined": (scaled["similarity"] + 3 * scaled["dispute"]) / 4}
