"""What `diff.json` says of a text generator."""

from typing import Literal

from dxonnx.rates import Interval
from dxonnx.runs.records import Record


class LengthRange(Record):
    """The positions from `first` to `last`, counted from 1, of all the texts."""

    first: int
    last: int
    tokens: int
    kl: float
    agreement: float


class Place(Record):
    """One position in a seed."""

    seed: str
    position: int
    """How many tokens the models had read."""
    before: str
    """The end of those tokens."""
    following: str
    """The token that comes next in the seed, if any does."""
    kl: float
    likeliest: list[list[tuple[str, float]]]
    """The original's and the copy's next tokens, with their probabilities."""


class GenerationDiff(Record):
    """The figures beside `kl` and `agreement`. Each interval is a 95% one."""

    kl_interval: Interval
    kl_percentiles: dict[str, float]
    perplexity: tuple[float, float] | None
    """The original's and the copy's, on the seeds. None where no token follows another."""
    perplexity_ratio: float | None
    perplexity_ratio_interval: Interval | None
    distinct_tokens: int
    """A token that follows the same one again counts once."""
    tokens_needed: int | None
    """How many tokens with this loss would settle `max_loss`."""
    longest: int
    """The most tokens of a seed that were read in one pass."""
    cut_seeds: int
    """How many seeds were longer than that, and were read in parts."""
    context: int | None
    """The most tokens that the copy says it reads."""
    by_length: list[LengthRange]
    worst_places: list[Place]


class DecodingCheck(Record):
    """How far another way of feeding the same tokens moves each model from its own single pass."""

    kind: Literal["cache", "right padding", "left padding", "length"]
    what: str
    tokens: int
    """The most that were read."""
    original_kl: float | None = None
    """None where it can't be fed so, or wasn't since the copy didn't move."""
    kl: float | None
    """For `length`, it is the copy's from the original. None where the copy throws or isn't finite."""
    outcome: Literal["passed", "failed", "could not tell", "as the original", "not supported"]


class Continuation(Record):
    """Both models' greedy text after a prompt. It decides nothing."""

    prompt: str
    shared: str
    """What both write before they part."""
    rest: tuple[str, str]
    """The original's and the copy's."""
