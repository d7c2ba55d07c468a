"""YAML as plain data, with the line of every key. Scalars stay text: the settings give them their types."""

import re
from collections.abc import Sequence
from typing import Any

import yaml

from dxonnx import limits
from dxonnx.errors import ConfigError

KeyPath = tuple[str | int, ...]

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_PASTED_SPACES = re.compile(r"(?:^|[:,])[ \xa0-]+", re.MULTILINE)
"""YAML copied from a web page has no-break spaces where its indents and gaps were."""
_NULLS = ("", "~", "null", "Null", "NULL")


class Document:
    """A parsed YAML file. `data` is made of dicts, lists, texts and None."""

    def __init__(self, text: str, name: str) -> None:
        self._name = name
        self._lines: dict[KeyPath, int] = {}
        self._values = 0
        text = _PASTED_SPACES.sub(lambda spaces: spaces[0].replace("\xa0", " "), text)
        try:
            self._check_size(text)
            root = yaml.compose(text, _Loader)
        except yaml.YAMLError as error:
            raise self._syntax_error(text, error) from error
        self.data = None if root is None else self._build(root, ())

    def line_of(self, key_path: Sequence[str | int]) -> int | None:
        """Gives the line of a key, or of the nearest one above it that is in the file."""
        known = (self._lines.get(tuple(key_path[:length])) for length in range(len(key_path), 0, -1))
        return next(filter(None, known), None)

    def _check_size(self, text: str) -> None:
        """Refuses too much nesting or too many aliases before building, since a deep document overflows the stack."""
        depth = aliases = 0
        for event in yaml.parse(text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if depth > limits.YAML_DEPTH:
                raise self._past(f"{limits.YAML_DEPTH} levels of nesting")
            if aliases > limits.YAML_ALIASES:
                raise self._past(f"{limits.YAML_ALIASES:,} aliases")

    def _past(self, limit: str) -> ConfigError:
        """Gives the error for a file that is past a limit."""
        return ConfigError(f"{self._name} is past the limit of {limit}.", "Write it out more plainly.")

    def _build(self, node: yaml.Node, key_path: KeyPath) -> Any:
        """Turns a node into plain data, and notes its line."""
        self._values += 1
        if len(key_path) > limits.YAML_DEPTH:
            raise self._past(f"{limits.YAML_DEPTH} levels of nesting")
        if self._values > limits.YAML_VALUES:
            raise self._past(f"{limits.YAML_VALUES:,} values, with its aliases expanded")
        self._lines.setdefault(key_path, node.start_mark.line + 1)
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            raise self._at(node, f"the tag {node.tag!r} means nothing here", "Remove it, or quote the text.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key_path)
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value in _NULLS else node.value
        return [self._build(item, (*key_path, index)) for index, item in enumerate(node.value)]

    def _mapping(self, node: yaml.MappingNode, key_path: KeyPath) -> dict[str, Any]:
        """Turns a mapping into a dict. It applies `<<` merges, and refuses a repeated key."""
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._at(key, "a key must be plain text", "Check the brackets.")
            if key.value in own:
                first = self._lines[(*key_path, key.value)]
                raise self._at(key, f"the key {key.value!r} is also on line {first}", "Keep one of the two.")
            self._lines[(*key_path, key.value)] = key.start_mark.line + 1
            built = self._build(value, (*key_path, key.value))
            sources = built if isinstance(built, list) else [built]
            if key.tag.endswith(":merge") and all(isinstance(source, dict) for source in sources):
                for source in sources:
                    merged = source | merged
            else:
                own[key.value] = built
        return merged | own

    def _at(self, node: yaml.Node, problem: str, remedy: str) -> ConfigError:
        """Gives the error for a problem at a node's line."""
        return ConfigError(f"{self._name}, line {node.start_mark.line + 1}: {problem}.", remedy)

    def _syntax_error(self, text: str, error: yaml.YAMLError) -> ConfigError:
        mark = getattr(error, "problem_mark", None)
        if "nesting depth" in str(error):
            return self._past(f"{limits.YAML_DEPTH} levels of nesting")
        if mark is None:
            return ConfigError(f"{self._name} is not valid YAML: {str(error).splitlines()[0]}.", "Mend it.")
        where = f"{self._name}, line {mark.line + 1}"
        line = "".join(text.splitlines()[mark.line : mark.line + 1])
        if "\t" in line:
            return ConfigError(f"{where}: YAML allows no tab here.", "Indent with spaces.")
        remedy = 'Put a pattern that starts with * in quotes: "*".' if "*" in line else "Check the indentation."
        parts = (getattr(error, "context", None), getattr(error, "problem", None))
        return ConfigError(f"{where}: not valid YAML: {', '.join(filter(None, parts))}.", remedy)
