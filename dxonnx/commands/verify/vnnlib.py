"""Reads VNN-LIB: version 1, in which VNN-COMP's benchmarks are written, and version 2 for one network.

The standard's own package reads only version 2. A file says what must not happen, and is brought to a list of boxes of
inputs, each with the ways in which that could happen there.
"""

import hashlib
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dxonnx.errors import ConfigError
from dxonnx.inputs.form import Array
from dxonnx.text import TextDecoder, read_bytes

MOST_CASES = 100_000
"""Of a formula's disjunctive normal form, which can be exponentially longer than the formula."""
_MOST_VALUES = 10_000_000
"""Declared in one file, and in the bounds of all its boxes together."""
_MOST_DEPTH = 100
_TOKEN = re.compile(r'[^\s();"\[]*\[[^\]()]*\]|[()]|;[^\n]*|"[^"\n]*"|[^\s();]+')
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_NUMBERED = re.compile(r"([XY])_(\d{1,9})", re.ASCII)
_INDEXED = re.compile(r"([^\[]*)\[([\d\s,]{0,200})\]", re.ASCII)
_NEGATIONS = {"<=": ">", "<": ">=", ">=": "<", ">": "<=", "=": "!=", "==": "!=", "!=": "="}
_REMEDY = "A property declares X_0, X_1, ... and Y_0, Y_1, ..., and asserts linear conditions on them."

Variable = tuple[str, int]
"""`X` or `Y`, and a flat index."""
Sum = dict[Variable | None, float]
"""The weight of each variable. That of None is the constant."""


@dataclass(frozen=True)
class Inequality:
    """Says that a weighted sum is at least `limit` or, if it is strict, above it."""

    weights: tuple[tuple[Variable, float], ...]
    limit: float
    is_strict: bool = False

    def __str__(self) -> str:
        """Writes it as a person would, with no negative weight, as in `Y_0 >= 2 * Y_1 + 0.5`."""
        larger, smaller = (
            " + ".join(_term(name, sign * weight) for name, weight in self.weights if sign * weight > 0)
            for sign in (1, -1)
        )
        equal = "" if self.is_strict else "="
        if not larger:
            return f"{smaller or 0} <{equal} {0 - self.limit:.9g}"
        if not smaller:
            return f"{larger} >{equal} {self.limit + 0:.9g}"
        offset = f" {'+' if self.limit > 0 else '-'} {abs(self.limit):.9g}" if self.limit else ""
        return f"{larger} >{equal} {smaller}{offset}"


def _term(variable: Variable, weight: float) -> str:
    name = "{}_{}".format(*variable)
    return name if weight == 1 else f"{weight:.9g} * {name}"


Cases = list[list[Inequality]]
"""It holds where all the inequalities of any one case do."""


@dataclass(frozen=True, eq=False)
class Query:
    """Asks for an input from `low` to `high` that meets one of the cases."""

    low: Array
    high: Array
    cases: Cases


@dataclass(frozen=True)
class Specification:
    """A whole file. It is satisfiable if any of its queries is."""

    inputs: int
    outputs: int
    queries: Sequence[Query]
    sha256: str


class _Fault(Exception):
    """What is wrong with a file. The message follows its name."""


class _Form(list["_Form | str"]):
    """What stands between two brackets."""

    line = 0


def read_specification(path: Path) -> Specification:
    """Reads a file. Raises `ConfigError` with the line of any fault."""
    data = read_bytes(path, ConfigError)
    text = TextDecoder(ConfigError).decode(data, path)
    # A file may be gzipped, and its hash is that of the file. A pipe can be read only once.
    sha256 = hashlib.sha256(path.read_bytes() if path.is_file() else data).hexdigest()
    try:
        return _Reader().read(_forms(text), sha256)
    except _Fault as fault:
        raise ConfigError(f"{path} {fault}.", _REMEDY) from None


def all_of(formulas: Iterable[Cases]) -> Cases:
    """Gives the cases in which all the formulas hold. Raises `OverflowError` if they are too many."""
    formulas = list(formulas)
    common = [each for cases in formulas if len(cases) == 1 for each in cases[0]]
    choices = [cases for cases in formulas if len(cases) != 1]
    if math.prod(map(len, choices)) > MOST_CASES:
        raise OverflowError
    return [[*common, *itertools.chain(*chosen)] for chosen in itertools.product(*choices)]


def _forms(text: str) -> _Form:
    stack = [_Form()]
    for line, tokens in enumerate(map(_TOKEN.findall, text.replace("\r\n", "\n").replace("\r", "\n").split("\n")), 1):
        for token in tokens:
            if token == "(":
                stack.append(_Form())
                stack[-1].line = line
                stack[-2].append(stack[-1])
                if len(stack) > _MOST_DEPTH:
                    raise _Fault(f"nests over {_MOST_DEPTH} brackets in line {line}")
            elif token.startswith(";"):
                continue
            elif len(stack) == 1:
                raise _Fault(f"has {token[:20]!r} outside any brackets in line {line}")
            elif token == ")":
                stack.pop()
            else:
                stack[-1].append(token)
    if len(stack) > 1:
        raise _Fault(f"never closes the bracket of line {stack[1].line}")
    return stack[0]


class _Reader:
    def __init__(self) -> None:
        self._declared: dict[str, set[int]] = {"X": set(), "Y": set()}
        self._tensors: dict[str, tuple[str, int, tuple[int, ...]]] = {}
        """For each of version 2's: its side, its first flat index and its shape."""
        self._line = 0

    def read(self, commands: _Form, sha256: str) -> Specification:
        asserted = []
        try:
            for command in commands:
                asserted += self._command(command)
            inputs, outputs = (self._count(side) for side in "XY")
            if not asserted:
                raise _Fault("asserts nothing")
            return Specification(inputs, outputs, _queries(asserted, inputs), sha256)
        except OverflowError:
            raise _Fault(f"comes to over {MOST_CASES:,} cases once its `or`s are multiplied out") from None

    def _fault(self, what: str) -> _Fault:
        return _Fault(f"has {what} in line {self._line}")

    def _count(self, side: str) -> int:
        declared = self._declared[side]
        missing = next(index for index in itertools.count() if index not in declared)
        if missing < max(len(declared), 1):
            raise _Fault(f"doesn't declare {side}_{missing}")
        return missing

    def _command(self, command: _Form | str) -> list[Cases]:
        self._line = getattr(command, "line", self._line)
        match command:
            case ["assert", formula]:
                return [self._formula(formula, negated=False)]
            case ["declare-const", str(name), "Real"] | ["declare-fun", str(name), [], "Real"]:
                if not (found := _NUMBERED.fullmatch(name)) or self._tensors:
                    raise self._fault(f"the variable {name[:40]!r}, which is neither an input nor an output")
                self._declared[found[1]].add(int(found[2]))
            case ["declare-network", str(), *declarations]:
                if any(self._declared.values()):
                    raise self._fault("a second network")
                for declaration in declarations:
                    self._declare(declaration)
            case ["vnnlib-version" | "set-logic" | "set-info" | "check-sat" | "get-model" | "exit", *_]:
                pass
            case _:
                raise self._fault("a command that is no assertion and no declaration of a real")
        return []

    def _declare(self, declaration: _Form | str) -> None:
        self._line = getattr(declaration, "line", self._line)
        match declaration:
            case ["declare-input" | "declare-output" as kind, str(name), str(type_name), str(sizes)] if (
                type_name.lower() in ("real", "float32", "float64") and name not in self._tensors
            ):
                found = _INDEXED.fullmatch(sizes)
                if found is None or found[1] or math.prod(shape := _numbers(found[2])) > _MOST_VALUES:
                    raise self._fault(f"the shape {sizes[:40]!r}, which is none or has over {_MOST_VALUES:,} values,")
                side = "X" if kind == "declare-input" else "Y"
                start = len(self._declared[side])
                self._tensors[name] = side, start, shape
                self._declared[side].update(range(start, start + math.prod(shape)))
            case _:
                raise self._fault("a declaration that is not of a new input or output of reals")

    def _formula(self, formula: _Form | str, negated: bool) -> Cases:
        self._line = getattr(formula, "line", self._line)
        match formula:
            case "true" | "false":
                return [[]] if (formula == "true") != negated else []
            case ["not", inner]:
                return self._formula(inner, not negated)
            case ["and" | "or" as joint, *parts] if parts:
                return _joined([self._formula(part, negated) for part in parts], (joint == "and") != negated)
            case [str(relation), *sides] if relation in _NEGATIONS and len(sides) > 1:
                pairs = itertools.pairwise(map(self._sum, sides))
                relation = _NEGATIONS[relation] if negated else relation
                return _joined([self._comparison(relation, *pair) for pair in pairs], not negated)
        raise self._fault("a formula that is no `and`, `or`, `not` or comparison")

    def _comparison(self, relation: str, left: Sum, right: Sum) -> Cases:
        def at_least(larger: Sum, smaller: Sum) -> Inequality:
            difference = _total([larger, _times(smaller, -1)])
            if not all(map(math.isfinite, difference.values())):
                raise self._fault("a number that is too large")
            limit = -difference.pop(None, 0.0)
            weights = tuple(sorted((name, weight) for name, weight in difference.items() if name and weight))
            return Inequality(weights, limit, relation in ("<", ">", "!="))

        if relation in ("=", "=="):
            return [[at_least(left, right), at_least(right, left)]]
        sides = {">": [(left, right)], "<": [(right, left)], "!": [(left, right), (right, left)]}[relation[0]]
        return [[at_least(*pair)] for pair in sides]

    def _sum(self, term: _Form | str) -> Sum:
        if isinstance(term, str):
            return {None: float(term)} if _NUMBER.fullmatch(term) else {self._variable(term): 1.0}
        parts = [self._sum(each) for each in term[1:]]
        varying = [part for part in parts if any(part)]
        match term[:1], parts:
            case ["+"], [_, *_]:
                return _total(parts)
            case ["-"], [only]:
                return _times(only, -1)
            case ["-"], [first, *others]:
                return _total([first, _times(_total(others), -1)])
            case ["*"], [_, *_] if len(varying) < 2:
                factor = math.prod(part[None] for part in parts if not any(part))
                return _times(varying[0] if varying else {None: 1.0}, factor)
            case ["/"], [first, divisor] if not any(divisor) and divisor[None]:
                return _times(first, 1 / divisor[None])
        raise self._fault("a term that isn't linear")

    def _variable(self, name: str) -> Variable:
        if name in self._tensors and math.prod(self._tensors[name][2]) == 1:
            return self._tensors[name][:2]
        if (found := _INDEXED.fullmatch(name)) and found[1] in self._tensors:
            side, start, shape = self._tensors[found[1]]
            indexes = _numbers(found[2])
            if len(indexes) == len(shape) and all(index < size for index, size in zip(indexes, shape, strict=True)):
                return side, start + int(np.ravel_multi_index(indexes, shape))
        elif (found := _NUMBERED.fullmatch(name)) and int(found[2]) in self._declared[found[1]]:
            return found[1], int(found[2])
        raise self._fault(f"{name[:40]!r}, which is no number and isn't declared,")


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.replace(",", " ").split()))


def _times(terms: Sum, factor: float) -> Sum:
    return {name: weight * factor for name, weight in terms.items()}


def _total(sums: Iterable[Sum]) -> Sum:
    total: Sum = {}
    for terms in sums:
        for name, weight in terms.items():
            total[name] = total.get(name, 0.0) + weight
    return total


def _joined(formulas: Sequence[Cases], needs_all: bool) -> Cases:
    return all_of(formulas) if needs_all else list(itertools.chain(*formulas))


def _queries(asserted: Sequence[Cases], inputs: int) -> list[Query]:
    """Gathers the cases by their boxes. What is asserted outright goes first, since it is most of an image's file."""
    whole = Query(np.full(inputs, -np.inf), np.full(inputs, np.inf), [])
    common, conditions = _narrowed(whole, [each for cases in asserted if len(cases) == 1 for each in cases[0]])
    queries: dict[bytes, Query] = {}
    for case in all_of(cases for cases in asserted if len(cases) != 1):
        box, own = _narrowed(common, case)
        if (box.low > box.high).any():
            continue
        if len(loose := np.flatnonzero(~np.isfinite(box.high - box.low))):
            raise _Fault(f"doesn't bound X_{loose[0]} on both sides")
        queries.setdefault(box.low.tobytes() + box.high.tobytes(), box).cases.append([*conditions, *own])
        if len(queries) * inputs > _MOST_VALUES:
            raise _Fault(f"has over {_MOST_VALUES // inputs:,} boxes of inputs")
    if not queries:
        raise _Fault("allows no input at all, so it says nothing of a model")
    return list(queries.values())


def _narrowed(box: Query, inequalities: Iterable[Inequality]) -> tuple[Query, list[Inequality]]:
    """Applies the inequalities that bound one input to a copy of the box, and gives the others."""
    low, high = box.low.copy(), box.high.copy()
    others = []
    for each in inequalities:
        match each.weights:
            case [(("X", index), weight)]:
                end = each.limit / weight
                end = math.nextafter(end, weight * math.inf) if each.is_strict else end
                if weight > 0:
                    low[index] = max(low[index], end)
                else:
                    high[index] = min(high[index], end)
            case _:
                others.append(each)
    return Query(low, high, []), others
