"""What the library tells its caller while it works. The library itself never prints."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    """Something that was assumed or chosen on the user's behalf."""

    text: str


@dataclass(frozen=True)
class Caution:
    """Something that may make the figures mislead. A run keeps these in `run.json`."""

    text: str


@dataclass(frozen=True)
class Progress:
    """`done` of `total` units of a stage are over."""

    stage: str
    done: int
    total: int
    findings: int | None = None


Event = Note | Caution | Progress
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener for callers who want no events."""
