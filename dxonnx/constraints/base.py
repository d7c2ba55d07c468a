"""What the search asks of a constraint. The search itself knows nothing of pixels or features."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from dxonnx.inputs.form import Array, Form
from dxonnx.streams import Streams

Witness = Mapping[str, Any]
"""What a move did, as plain JSON: `{"shift": -12}`, say. It is saved with the finding."""


def working_dtype(form: Form) -> torch.dtype:
    """The type that the search holds inputs in: it represents every stored value exactly."""
    return torch.float64 if form.dtype in ("float64", "int32", "int64", "uint32", "uint64") else torch.float32


@dataclass(frozen=True)
class Pull:
    """Where the objective rises, for each row of a batch."""

    gradient: Tensor
    """With respect to the input that the moves give, `(batch, *form.shape)`, in stored units."""
    size: Tensor
    """`(batch,)`: how far to go, as a share of what the constraint allows. 1 is all the way from the seed."""
    first: Tensor
    """`(batch,)` bool: the row's first step, on which a constraint makes its one-off choices, such as a place."""
    explore: bool = False
    """Earlier tries from these seeds failed: make the one-off choices among the good ones, at random."""
    gap: Tensor | None = None
    """`(batch,)`: how much the objective has yet to rise, where the strategy knows."""
    stride: float | None = None
    """DeepXplore's `s`: in place of `size`, add this many stored units times the gradient over its RMS."""


class Constraint(ABC):
    """One allowed way to change a seed.

    A *move* is one row of numbers whose meaning only its constraint knows: a change for each pixel, a shift,
    some rectangles. `moves` is `(batch, size)` and `seeds` is `(batch, *form.shape)` in stored units, both of
    `working_dtype(form)` and on one device. Every move that a method returns keeps within the bounds, which
    always refer to the seed. Rows never affect each other, arguments are left unchanged, and `apply` and
    `step` copy nothing to the host.
    """

    kind: ClassVar[str]

    smooth: bool = True
    """Whether many small steps, with momentum, suit this constraint. If not, each step is a greedy choice."""

    def __init__(self, form: Form) -> None:
        self.form = form

    @abstractmethod
    def describe(self) -> str:
        """The bounds in a few words, such as `linf 16`."""

    def loosen(self) -> str:
        """What a user might raise when nothing is found."""
        return f"the bounds of {self.kind}"

    @abstractmethod
    def start(self, seeds: Tensor) -> Tensor:
        """The moves that change nothing."""

    @abstractmethod
    def apply(self, seeds: Tensor, moves: Tensor) -> Tensor:
        """The inputs that the moves give: rounded, clipped and valid as they are. Needs no gradient."""

    @abstractmethod
    def step(self, seeds: Tensor, moves: Tensor, pull: Pull, streams: Streams) -> Tensor:
        """The next moves, along the gradient."""

    @abstractmethod
    def sample(self, seeds: Tensor, streams: Streams) -> Tensor:
        """Random moves that use the bounds in full: the best that a blind search can do."""

    @abstractmethod
    def between(self, seeds: Tensor, near: Tensor, far: Tensor, share: Tensor, streams: Streams) -> Tensor:
        """Moves `share` `(batch,)` of the way from `near` (at 0) to `far` (at 1).

        `near` is `start`, or an earlier result on the way from there to `far`. Rounding is dithered, so that
        the input changes a little at a time, and with equal streams a larger share is never nearer the seed.
        """

    def mutate(self, seeds: Tensor, moves: Tensor, size: Tensor, streams: Streams) -> Tensor:
        """Random neighbours, for a search without gradients. `size` `(batch,)` is the share to redraw."""
        return self.sample(seeds, streams)

    def listing(self) -> Tensor | None:
        """Every move there is, `(count, size)`, with like moves next to each other; None if there are many."""
        return None

    def distance(self, seeds: Tensor, inputs: Tensor) -> Tensor:
        """`(batch,)`: the size of each change, in `unit`. Shrinking makes this small."""
        return (inputs - seeds).nan_to_num().flatten(1).abs().amax(dim=1)

    @property
    def unit(self) -> str:
        """What `distance` counts, for people: `levels`, `pixels`, `features`."""
        return "levels" if self.form.kind == "image" else "units"

    def witness(self, seed: Array, move: Array) -> Witness:
        """What one move does, for people and for `check`."""
        return {}

    @abstractmethod
    def check(self, seed: Array, found: Array, witness: Witness) -> str | None:
        """The rule that `found` breaks, or None. Plain NumPy that shares no code with the moves.

        Both inputs are `form.shape` of `form.dtype`. The witness is a claim to verify, not to trust.
        """
