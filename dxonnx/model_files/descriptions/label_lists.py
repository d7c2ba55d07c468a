"""Class names as people list them in a file."""

import csv
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dxonnx.errors import ConfigError
from dxonnx.events import Listener, ignore
from dxonnx.model_files.descriptions.base import names_in_order
from dxonnx.text import read_lines

_NUMBERED = re.compile(r"([0-9]{1,9})(?:\s*[:,;]\s*|\s+)(\S.*)")
_MOSTLY_DISTINCT = 0.9
"""ImageNet has two classes named `crane`. With more repeats the number is part of the name, as in `2 stars`."""
_QUOTED = re.compile(r'"([^"]*)",?')


def read_labels(path: Path, on_event: Listener = ignore) -> tuple[str, ...]:
    """Reads the class names from the file that the config's `labels` names."""
    try:
        return names_listed(read_lines(path, ConfigError, on_event))
    except ValueError as error:
        raise ConfigError(f"{path}: {error}.", "List one name a line, in the model's order.") from error


def names_listed(lines: Sequence[str]) -> tuple[str, ...]:
    """Parses names: one a line, perhaps numbered as in `0 cat`; all on one line; or JSON. May raise `ValueError`."""
    if not lines:
        raise ValueError("it lists no names")
    if lines[0].startswith(("[", "{")):
        with suppress(json.JSONDecodeError, RecursionError):
            return _from_json(json.loads("\n".join(lines)))
    if len(lines) == 1:
        cells = next(csv.reader(lines, delimiter=";" if ";" in lines[0] else ",", skipinitialspace=True))
        if len(cells) > 1 and not cells[0].isdigit():
            return tuple(name.strip() for name in cells if name.strip())
    matches = [_NUMBERED.fullmatch(line) for line in lines]
    numbered = {int(match[1]): _unquoted(match[2]) for match in matches if match}
    # A first line with no index is a header.
    count = len(lines) - (matches[0] is None)
    is_indexed = all(matches[1:]) and set(numbered) == set(range(count))
    if count and is_indexed and len(set(numbered.values())) > _MOSTLY_DISTINCT * count:
        return names_in_order(numbered, "labels")
    return tuple(map(_unquoted, lines))


def _from_json(names: object) -> tuple[str, ...]:
    """Takes a list, indexes to names, or names to indexes as Keras and torchvision keep them."""
    if isinstance(names, dict) and all(type(index) is int for index in names.values()):
        names = {index: name for name, index in names.items()}
    return names_in_order(names, "labels")


def _unquoted(name: str) -> str:
    """Strips the quotes that a spreadsheet puts round a name with a comma."""
    quoted = _QUOTED.fullmatch(name)
    return quoted[1] if quoted else name
