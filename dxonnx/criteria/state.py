"""What a criterion has covered, as plain arrays that can be saved and merged without the model."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dxonnx.errors import RunError
from dxonnx.inputs.form import Array
from dxonnx.text import reason

LEAVES = "leaves"
"""The coverage of trees. It is reported wherever there are any, and guides no search."""


def guiding(names: Iterable[str]) -> list[str]:
    """Keeps those of the named criteria that can guide a search."""
    return [name for name in names if name != LEAVES]


@dataclass(frozen=True, eq=False)
class State:
    """A snapshot of what one criterion has covered in one model."""

    model: str
    criterion: str
    parts: tuple[tuple[str, int], ...]
    """Each layer with its number of cells. Empty for a criterion that counts patterns."""
    covered: Array
    """One bool a cell or, without `parts`, the sorted hashes of the patterns seen."""

    @property
    def total(self) -> int | None:
        """Gives the number of cells, or None for a criterion that counts patterns."""
        return len(self.covered) if self.parts else None

    @property
    def count(self) -> int:
        """Counts the covered cells or patterns."""
        return int(np.count_nonzero(self.covered)) if self.parts else len(self.covered)

    def by_layer(self) -> list[int]:
        """Counts the covered cells of each of `parts`."""
        ends = np.cumsum([size for _, size in self.parts])[:-1]
        return [int(np.count_nonzero(cells)) for cells in np.split(self.covered, ends)] if self.parts else []

    def merge(self, other: "State") -> "State":
        """Gives what either state covers. Both have to be of one criterion and the same layers."""
        if (self.criterion, self.parts) != (other.criterion, other.parts):
            raise RunError(f"The {self.criterion} coverage of {self.model} is of other layers.", "Use one config.")
        both = self.covered | other.covered if self.parts else np.union1d(self.covered, other.covered)
        return replace(self, covered=both)


def dump_states(states: Sequence[State]) -> bytes:
    """Serialises states as an `.npz` file."""
    buffer = io.BytesIO()
    index = json.dumps([[state.model, state.criterion, state.parts] for state in states])
    arrays = [np.packbits(state.covered) if state.parts else state.covered for state in states]
    np.savez_compressed(buffer, *arrays, index=np.array(index))
    return buffer.getvalue()


def load_states(data: bytes, name: str) -> list[State]:
    """Reads what `dump_states` wrote. `name` is what an error calls the file."""
    states = []
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            for index, (model, criterion, listed) in enumerate(json.loads(str(archive["index"]))):
                parts = tuple((layer, int(size)) for layer, size in listed)
                array = archive[f"arr_{index}"]
                cells = np.unpackbits(array)[: sum(size for _, size in parts)].astype(bool) if parts else array
                states.append(State(model, criterion, parts, cells))
    except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise RunError(f"{name} is damaged: {reason(error)}.", "Write it again with --resume.") from error
    return states
