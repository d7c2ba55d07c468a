"""What the library tells its caller while it works. The library itself never prints."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Note:
    """Something that was assumed or chosen on the user's behalf."""

    text: str
    routine: bool = field(default=False, compare=False)
    """Whether the user has nothing to check or decide. The terminal shows such a note only with --verbose."""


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

    @classmethod
    def of_share(cls, stage: str, share: float, findings: int | None = None) -> "Progress":
        """Counts a stage that has no units of its own in thousandths."""
        return cls(stage, round(1000 * share), 1000, findings)


Event = Note | Caution | Progress
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """Drops the event, for a caller who wants none."""


def only_cautions(on_event: Listener) -> Listener:
    """Gives a listener that passes on the warnings, and drops every other event."""
    return lambda event: on_event(event) if isinstance(event, Caution) else None


class EventLog:
    """A listener that keeps a command's notes and warnings for its result, and passes each on once."""

    def __init__(self, on_event: Listener | None) -> None:
        self._on_event = on_event or ignore
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def __call__(self, event: Event) -> None:
        if isinstance(event, Note | Caution):
            kept = self.notes if isinstance(event, Note) else self.warnings
            if event.text in kept:
                return
            kept.append(event.text)
        self._on_event(event)
