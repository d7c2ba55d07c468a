"""How far a generator's next-token distributions lie from its original's, position by position."""

import numpy as np

from dxonnx.inputs.form import Array
from dxonnx.tasks.losses import Changes, Loss

_LOWEST = 200
"""In logits below the top. A token further down, as one that is masked out, has no chance either way."""
_NEGLIGIBLE = 1e-3
"""As a probability: less than any usual way of sampling draws from."""
_VALUES_AT_ONCE = 2**15
"""So many float64s stay in a CPU's cache."""
_ROUNDINGS_OF_SIZE = 32 * float(np.finfo(np.float32).eps)
_SHARE_OF_SPREAD = 2e-5
"""A difference within either of these is rounding in any model."""

POSITION = np.dtype(
    [
        ("finite", "?", 2),
        ("kl", "f8"),
        ("top", "i4", 2),
        ("belief", "f4", 2),
        ("lead", "f4"),
        ("log_chance", "f8", 2),
        ("variance", "f8"),
        ("squared_error", "f8"),
        ("difference", "f8"),
        ("is_rounding", "?"),
    ]
)
"""What is kept of one position. A pair is the original's and the copy's.

`belief` is the original's probability for each `top` token, and `lead` how many logits its own is ahead of the next.
`log_chance` is the log-probability of the token that follows in the text. `variance` is that of the original's logits,
`squared_error` that of the differences, and `difference` the largest of those, in standard deviations of the logits."""


def floored(logits: Array) -> Array:
    """Gives `(rows, vocabulary)` logits in float64, with a finite value for the tokens that are masked out."""
    wide = logits.astype(np.float64)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.maximum(wide, wide.max(axis=1, keepdims=True) - _LOWEST, out=wide))


def probabilities(logits: Array) -> tuple[Array, Array]:
    """Gives the softmax of `floored` logits, and the `(rows, 1)` logarithm of what it divides by."""
    top = logits.max(axis=1, keepdims=True)
    shares = np.exp(logits - top)
    total = shares.sum(axis=1, keepdims=True)
    return np.divide(shares, total, out=shares), top + np.log(total)


def compare_positions(original: Array, copy: Array, following: Array | None = None) -> Array:
    """Gives a `POSITION` for each row of two models' logits. `following` has the token after each row but the last.

    Tokens that only the original has are left out. What the copy gives to tokens of its own counts as lost.
    """
    found = np.zeros(len(original), POSITION)
    width = min(original.shape[1], copy.shape[1])
    tokens = np.zeros(len(found), np.intp)
    if following is not None:
        tokens[: len(following)] = following.clip(max=width - 1)
    step = max(_VALUES_AT_ONCE // width, 1)
    with np.errstate(invalid="ignore", over="ignore"):
        for start in range(0, len(found), step):
            rows = slice(start, start + step)
            _fill(found[rows], floored(original[rows, :width]), floored(copy[rows]), tokens[rows])
    found["log_chance"][0 if following is None else len(following) :] = np.nan
    return found


def _fill(found: Array, original: Array, copy: Array, following: Array) -> None:
    rows = np.arange(len(found))
    shares, first_total = probabilities(original)
    given, second_total = probabilities(copy)
    totals = np.hstack([first_total, second_total])
    apart = original - copy[:, : original.shape[1]]
    found["finite"] = np.isfinite(totals)
    found["kl"] = (np.einsum("ij,ij->i", shares, apart) - totals[:, 0] + totals[:, 1]).clip(min=0)
    found["top"] = np.stack([original.argmax(axis=1), copy.argmax(axis=1)], axis=1)
    found["belief"] = np.take_along_axis(shares, found["top"].clip(max=shares.shape[1] - 1), axis=1)
    found["log_chance"] = np.stack([original[rows, following], copy[rows, following]], axis=1) - totals
    found["variance"], found["squared_error"] = _variance(original), _variance(apart)
    spread = np.sqrt(found["variance"])
    largest = np.maximum(apart.max(axis=1), -apart.min(axis=1))
    # Tokens that pad a vocabulary make no difference, unless the copy might write one.
    padded = given[:, original.shape[1] :].sum(axis=1)
    largest = np.maximum(largest, spread * padded * (padded > _NEGLIGIBLE))
    size = np.abs(totals[:, 0]) + spread
    found["difference"] = largest / np.where(spread > 0, spread, 1)
    found["is_rounding"] = largest <= np.maximum(_SHARE_OF_SPREAD * spread, _ROUNDINGS_OF_SIZE * size)
    top = original[rows, found["top"][:, 0]]
    original[rows, found["top"][:, 0]] = -np.inf
    found["lead"] = top - original.max(axis=1)


def _variance(values: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", values, values) / values.shape[1] - values.mean(axis=1) ** 2).clip(min=0)


def loss_of(kl: float) -> float:
    """Gives the share of a token's probability that a copy loses, on text that its original writes."""
    return float(-np.expm1(-kl))


class TokenLoss(Loss):
    """The share of its probability that a token of the original's text loses, which for a small KL is the KL."""

    limit = 0.04
    of = "each token's probability"

    def measure(self, original: Array, copy: Array) -> Changes:
        found = compare_positions(original, copy)
        return Changes(-np.expm1(-found["kl"])[:, None], found["top"][:, 0] == found["top"][:, 1])
