"""Parses relations such as `total == a + b or flag == 0` into trees. No text is ever run as code."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NoReturn

from dxonnx import limits
from dxonnx.errors import ConfigError
from dxonnx.inputs.form import Features
from dxonnx.text import spelled_as, suggest

_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.]))|(?P<name>\w[\w.:]*|`[^`]+`)"""
    r"""|(?P<text>'[^']*'|"[^"]*")|(?P<sign><=|>=|==|!=|[-+*/(),<>])|(?P<other>\S))"""
)
_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "==", "and": "or", "or": "and"}
_FUNCTIONS = {"abs": 1, "min": 2, "max": 2}
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
MOST_SUGGESTED = 20_000
"""Names to look through for one like a misspelt one. All of a sparse table's would take minutes."""


@dataclass(frozen=True)
class Term:
    """A node of a relation's syntax tree.

    `kind` is `number` or `feature` (by index) with a `value`; else an operator on `parts`.

    A `sum` and a `product` take any number of parts, which `neg` and `inverse` turn into the other two operations.
    """

    kind: str
    parts: tuple["Term", ...] = ()
    value: float = 0.0
    text: str = ""

    @property
    def is_condition(self) -> bool:
        """Tells whether the term is true or false, and not a number."""
        return self.kind in _OPPOSITES

    def features(self) -> Iterator[int]:
        """Yields the index of each feature that the term mentions."""
        if self.kind == "feature":
            yield int(self.value)
        for part in self.parts:
            yield from part.features()


@dataclass(frozen=True)
class Relation:
    """A condition that a row has to meet, with the text that the user wrote for it."""

    text: str
    condition: Term


def parse_relation(text: str, features: Features, indexes: Mapping[str, int]) -> Relation:
    """Parses one relation, or raises `ConfigError`. `indexes` gives each feature's index by name."""
    if len(text) > limits.RELATION_CHARACTERS:
        problem = f"The relation {text[:40]!r}... is past the limit of {limits.RELATION_CHARACTERS:,} characters."
        raise ConfigError(problem, "Split it into several.")
    return Relation(text, _Parser(text, features, indexes).whole())


def _negated(term: Term) -> Term:
    parts = term.parts if term.kind in COMPARISONS else tuple(map(_negated, term.parts))
    return Term(_OPPOSITES[term.kind], parts)


class _Parser:
    """Parses one relation by recursive descent."""

    def __init__(self, text: str, features: Features, indexes: Mapping[str, int]) -> None:
        self._text = text
        self._features = features
        self._indexes = indexes
        self._tokens = [(str(match.lastgroup), match[0].strip()) for match in _TOKEN.finditer(text)][::-1]
        self._depth = 0

    def whole(self) -> Term:
        """Parses the whole text, which has to be one condition."""
        term = self._disjunction()
        if self._tokens:
            self._fail(f"{self._tokens[-1][1]!r} is out of place")
        return self._condition(term)

    def _fail(self, problem: str, remedy: str = "") -> NoReturn:
        usual = "Use + - * /, < <= > >= == !=, and, or, not, abs, min and max. Put odd names in `backticks`."
        raise ConfigError(f"In the relation {self._text[:200]!r}: {problem}.", remedy.strip() or usual)

    def _take(self, *signs: str) -> str | None:
        """Consumes and gives the next token if it is one of `signs`."""
        return self._tokens.pop()[1] if self._tokens and self._tokens[-1][1] in signs else None

    def _condition(self, term: Term) -> Term:
        """Gives the term, after checking that it is a condition."""
        if not term.is_condition:
            self._fail("a comparison is missing")
        return term

    def _amount(self, term: Term) -> Term:
        """Gives the term, after checking that it is a number."""
        if term.is_condition or term.kind == "text" or self._categories(term):
            self._fail("only numbers can be computed with or ordered")
        return term

    def _categories(self, term: Term) -> tuple[str, ...]:
        return self._features.categories.get(int(term.value), ()) if term.kind == "feature" else ()

    def _nested(self, read: Callable[[], Term]) -> Term:
        """Calls `read` one level deeper, within the limit on nesting."""
        self._depth += 1
        if self._depth > limits.RELATION_DEPTH:
            self._fail(f"it is past the limit of {limits.RELATION_DEPTH} levels of nesting", "Simplify it.")
        term = read()
        self._depth -= 1
        return term

    def _joined(self, word: str, read: Callable[[], Term]) -> Term:
        """Parses conditions that `word` joins, which is `and` or `or`."""
        parts = [read()]
        while self._take(word):
            parts.append(read())
        return parts[0] if len(parts) == 1 else Term(word, tuple(map(self._condition, parts)))

    def _disjunction(self) -> Term:
        return self._joined("or", lambda: self._joined("and", self._comparison))

    def _comparison(self) -> Term:
        if self._take("not"):
            return _negated(self._condition(self._nested(self._comparison)))
        left = self._sum()
        links = []
        while sign := self._take(*COMPARISONS):
            right = self._sum()
            links.append(self._compare(sign, left, right))
            left = right
        if not links:
            return left
        return links[0] if len(links) == 1 else Term("and", tuple(links))

    def _compare(self, sign: str, left: Term, right: Term) -> Term:
        """Builds one comparison, with a quoted category turned into its stored number."""
        feature, text = (right, left) if left.kind == "text" else (left, right)
        if text.kind != "text" or sign not in ("==", "!="):
            return Term(sign, (self._amount(left), self._amount(right)))
        categories = self._categories(feature)
        if text.text not in categories:
            self._fail(f"{text.text!r} is no category of that column", suggest(text.text, categories))
        return Term(sign, (feature, Term("number", value=categories.index(text.text))))

    def _operator_chain(self, kind: str, signs: str, inverse: str, read: Callable[[], Term]) -> Term:
        """Parses a sum or a product. A part after the second of `signs` is wrapped in `inverse`."""
        parts = [read()]
        while sign := self._take(*signs):
            part = self._amount(read())
            parts.append(part if sign == signs[0] else Term(inverse, (part,)))
        return parts[0] if len(parts) == 1 else Term(kind, (self._amount(parts[0]), *parts[1:]))

    def _sum(self) -> Term:
        return self._operator_chain(
            "sum", "+-", "neg", lambda: self._operator_chain("product", "*/", "inverse", self._atom)
        )

    def _atom(self) -> Term:
        if not self._tokens:
            self._fail("it ends too soon")
        kind, word = self._tokens.pop()
        if word == "-":
            return Term("neg", (self._amount(self._nested(self._atom)),))
        if word == "(":
            return self._closed(self._nested(self._disjunction))
        if kind == "number":
            return Term("number", value=float(word))
        if kind == "text":
            return Term("text", text=word[1:-1])
        if kind != "name":
            self._fail(f"{word!r} is out of place")
        if word in _FUNCTIONS and self._take("("):
            return self._closed(self._call(word))
        name = spelled_as(word.strip("`"), self._features.names)
        if name not in self._indexes:
            self._fail(f"there is no feature {name!r}", suggest(name, self._features.names[:MOST_SUGGESTED]))
        return Term("feature", value=self._indexes[name])

    def _call(self, name: str) -> Term:
        parts = [self._amount(self._nested(self._sum))]
        while self._take(","):
            parts.append(self._amount(self._nested(self._sum)))
        if len(parts) != _FUNCTIONS[name]:
            self._fail(f"{name} takes {_FUNCTIONS[name]} values")
        return Term(name, tuple(parts))

    def _closed(self, term: Term) -> Term:
        """Consumes the closing bracket after a term."""
        if not self._take(")"):
            self._fail("a bracket is not closed")
        return term
