"""Keeps what a command has told its user, for its result."""

from dxonnx.events import Caution, Event, Listener, Note, ignore


class EventLog:
    """A listener that remembers notes and warnings, and passes each on once."""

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
