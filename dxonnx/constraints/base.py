"""What the search asks of a constraint. The search itself knows nothing of pixels or features."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from dxonnx.config.section import Section
from dxonnx.constraints.lazy import Streams, Tensor, torch
from dxonnx.errors import ConfigError
from dxonnx.events import Listener
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.types import INPUT_TYPES, input_type

Witness = Mapping[str, Any]
"""What a move did, as plain JSON: `{"shift": -12}`, say. It is saved with the finding."""


TINY = 1e-30
"""Keeps a division clear of zero, and breaks ties, without changing any value that matters."""
_RAMP_WIDTH = 0.1
"""The share of the way over which one part of a move comes in, so that few are part way at once."""


def working_dtype(form: InputSpec) -> "torch.dtype":
    """Gives the type that the search holds inputs in, which represents every stored value exactly."""
    return torch.float64 if form.dtype in ("float64", "int32", "int64", "uint32", "uint64") else torch.float32


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """Reshapes `(batch,)` values so that they broadcast against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def over_rms(gradient: Tensor) -> Tensor:
    """Divides each row by its root mean square, as DeepXplore scales a step."""
    return gradient / per_row(gradient.flatten(1).square().mean(dim=1).sqrt().clamp(min=TINY), gradient)


def ramp(share: Tensor, draws: Tensor, width: float = _RAMP_WIDTH) -> Tensor:
    """Gives how far each part of a move has come, from 0 to 1, when the parts join in the order of `draws`."""
    return ((per_row(share, draws) * (1 + width) - draws) / width).clamp(0, 1)


def at_least_one(draws: Tensor, share: Tensor) -> Tensor:
    """Picks about `share` `(batch, 1)` of each row's parts by their uniform `draws`, and always one of them."""
    return (draws < share) | (draws == draws.amin(dim=1, keepdim=True))


@dataclass(frozen=True)
class GradientStep:
    """Tells a constraint in which direction and how far to step, for each row of a batch."""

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
    `step` copy nothing to the host, unless it `draws_on_host`.
    """

    kind: ClassVar[str]
    """What a config calls it."""

    Settings: ClassVar[type[Section]] = Section
    """What the config may say under `kind`."""

    input_types: ClassVar[tuple[str, ...] | None] = None
    """The names of the input types that it takes, or None for all."""

    smooth: bool = True
    """Whether many small steps, with momentum, suit this constraint. If not, each step is a greedy choice."""

    greedy_steps: int = 12
    """For a constraint that is not `smooth`: how many steps make one whole try."""

    blind: bool = False
    """Whether some of its moves, such as a change of category, have no gradient to follow."""

    draws_on_host: bool = False
    """Whether `apply` takes each batch off its device, as a codec needs."""

    shrinks_unevenly: bool = False
    """Whether a smaller move may fail where a still smaller one holds, as when parts are dropped at random."""

    gains_from_restarts: bool = True
    """Whether a random move is a useful start. It isn't where it would fix a choice that the gradient makes better."""

    unit: str = "levels"
    """What `size` counts, for people only: `pixels`, say. `levels` stands for the stored unit."""

    moves_pixels: bool = False
    """Whether things in an image change their places, as `motion` then has to tell."""

    moves_time: bool = False
    """Whether things in a series change their times."""

    def __init__(self, form: InputSpec, settings: Any = None) -> None:
        self.check_input_type(form)
        self.form = form
        if self.unit == Constraint.unit:
            self.unit = input_type(form).unit
        self.settings = settings
        self.other_sizes: dict[tuple[int, ...], Constraint] = {}
        """Where seeds differ in size: the same constraint, with the same bounds, for each shape."""
        self._tensors: dict[tuple[int, torch.device, torch.dtype], tuple[Array, Tensor]] = {}

    @classmethod
    def from_settings(cls, form: InputSpec, settings: Any, on_event: Listener) -> "Constraint":
        """Builds the constraint from a config's entry. Override it to pick a subclass, or to report on the settings."""
        return cls(form, settings)

    @classmethod
    def check_input_type(cls, form: InputSpec) -> None:
        """Raises `ConfigError` unless the constraint takes seeds of this input type."""
        if cls.input_types is None or form.kind in cls.input_types:
            return
        taken = " or ".join(INPUT_TYPES[name].needed_as for name in cls.input_types)
        problem = f"The constraint {cls.kind} needs {taken}, and the seeds are {form.kind}s."
        raise ConfigError(problem, f"Use one that takes them, such as `{input_type(form).default_constraints[0]}`.")

    def at(self, shape: tuple[int, ...]) -> "Constraint":
        """Gives the constraint for seeds of this shape."""
        return self.other_sizes.get(shape, self)

    def on(self, like: Tensor, array: Array) -> Tensor:
        """Gives one of this constraint's arrays as a tensor on `like`'s device, copied there once.

        Floats take `like`'s type.
        """
        key = (id(array), like.device, like.dtype)
        if key not in self._tensors:
            dtype = like.dtype if array.dtype.kind == "f" else None
            self._tensors[key] = array, torch.tensor(array, dtype=dtype, device=like.device)
        return self._tensors[key][1]

    def review(self, seeds: Seeds, on_event: Listener) -> Array | None:
        """Reports what was assumed, and seeds that break the rules. Gives the seeds that can't be searched."""
        return None

    @abstractmethod
    def describe(self) -> str:
        """States the bounds in a few words, such as `linf 16`."""

    def loosen(self) -> str:
        """Names the settings that a user might raise when nothing is found."""
        return f"the bounds of {self.kind}"

    @abstractmethod
    def start(self, seeds: Tensor) -> Tensor:
        """Gives the moves that change nothing."""

    @abstractmethod
    def apply(self, seeds: Tensor, moves: Tensor) -> Tensor:
        """Gives the inputs that the moves make of the seeds: rounded, clipped and valid. It needs no gradient."""

    @abstractmethod
    def step(self, seeds: Tensor, moves: Tensor, pull: GradientStep, streams: Streams) -> Tensor:
        """Gives the next moves, along the gradient that `pull` holds."""

    @abstractmethod
    def sample(self, seeds: Tensor, streams: Streams) -> Tensor:
        """Draws random moves that use the bounds in full, which is the best that a search without scores can do."""

    @abstractmethod
    def between(self, seeds: Tensor, near: Tensor, far: Tensor, share: Tensor, streams: Streams) -> Tensor:
        """Gives the moves that lie `share` `(batch,)` of the way from `near` (at 0) to `far` (at 1).

        `near` is `start`, or an earlier result on the way from there to `far`. Rounding is dithered, so that
        the input changes a little at a time, and with equal streams a larger share is never nearer the seed.
        """

    def mutate(self, seeds: Tensor, moves: Tensor, size: Tensor, streams: Streams) -> Tensor:
        """Draws a random neighbour of each move, for a search without gradients.

        `size` `(batch,)` is the share to redraw.
        """
        return self.sample(seeds, streams)

    def listing(self) -> Tensor | None:
        """Lists every move, `(count, size)`, with like moves next to each other. Gives None if there are many."""
        return None

    def distance(self, seeds: Tensor, inputs: Tensor) -> Tensor:
        """Gives the size of each change, `(batch,)`. Shrinking makes this small."""
        return (inputs - seeds).nan_to_num().flatten(1).abs().amax(dim=1)

    def measure(self, seeds: Tensor, moves: Tensor) -> Tensor:
        """Gives each move's `distance`, and its total change to break ties, as `(batch, 2)`."""
        inputs = self.apply(seeds, moves)
        total = (inputs - seeds).nan_to_num_().abs_().flatten(1).sum(dim=1)
        return torch.stack([self.distance(seeds, inputs), total], dim=1)

    def size(self, seed: Array, found: Array, witness: Witness) -> float | None:
        """Gives the size of one finding's change, or None to leave that to `distance`."""
        return None

    def witness(self, seed: Array, move: Array) -> Witness:
        """Describes one move as plain JSON, for people and for `check`."""
        return {}

    def motion(self, witness: Witness) -> Array | None:
        """Gives where a move takes each point: a `(3, 3)` projective map of x, y and 1, in shares of width and height.

        It gives None where nothing moves.
        """
        return None

    def check_motion(self) -> None:
        """Refuses settings under which `motion` would not be true of the whole image."""
        return

    def moves_to(self, seed: Tensor, found: Tensor, witness: Witness) -> Iterator[Tensor]:
        """Yields guesses at the move that made `found`, each a batch of one as `seed` is. The caller tests them.

        A resumed run needs it to shrink earlier findings. By default, a move is the change or the input itself.
        """
        if self.start(seed).shape == found.flatten(1).shape:
            yield (found - seed).nan_to_num().flatten(1)
            yield found.flatten(1)

    @abstractmethod
    def check(self, seed: Array, found: Array, witness: Witness) -> str | None:
        """Names the rule that `found` breaks, or gives None. It is plain NumPy that shares no code with the moves.

        Both inputs are `form.shape` of `form.dtype`. The witness is a claim to verify, not to trust.
        """
