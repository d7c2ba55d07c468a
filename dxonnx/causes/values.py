"""Pairs a copy's tensors with its original's by their values, and measures which part is wrong given right inputs.

The copy is run node by node, and each paired tensor is replaced by the original's, so no error is inherited. Behind a
fault nothing matches. There a tensor is paired with that one of the original's whose values bring the matches back.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dxonnx.causes.activations import QUANTIZE, CopyGraph
from dxonnx.causes.layers import MOVERS, kind_of
from dxonnx.causes.layouts import BLOCKED_DOMAIN, Layout, layouts_between
from dxonnx.causes.pieces import Piece
from dxonnx.causes.quantizers import Quantizer, Steps
from dxonnx.errors import ModelError
from dxonnx.graphs.graph import Graph, Node
from dxonnx.inputs.form import Array
from dxonnx.model_files.file import ModelFile
from dxonnx.models.probes import plain_runtime
from dxonnx.runtimes.base import Runtime

Values = list[Array]
"""One tensor, on each of a few seeds."""

_SAME = 1e-3
_SAME_IF_LOSSY = 0.05
"""Tensors whose error is below this are one and the same."""
_ROUNDING = 2e-5
"""Another order of float32 sums leaves less error than this."""
_LOOKAHEAD = 32
"""The nodes after which the matches have to be back. An attention that is written out has about twenty."""
_CONVINCING_MATCHES = 3
_MOST_GUESSES = 10
_NEARBY_NODES = 64
"""For one tensor, so many of the original's are tried, from among the results of so many nodes."""
_MOST_FAULTS = 16
_UNIFORM = 0.25
"""A gain explains an error if it leaves no more than this share of it."""


@dataclass(frozen=True)
class Pair:
    """The original's tensor that an activation of the copy stands for."""

    tensor: str
    layout: Layout = field(default_factory=Layout)
    error: float = 0.0
    """What the copy's nodes since the last pairs make of the original's values, by `relative_error`."""
    gain: float | None = None
    """The factor by which the copy's values are off, where that is all that is wrong with them."""


def _flat(values: Values) -> Array:
    """Gives numbers as one vector, in which those that aren't finite are merely large."""
    flat = np.concatenate([each.ravel() for each in values]).astype(np.float64)
    return flat if np.isfinite(flat).all() else np.nan_to_num(flat, nan=3e39, posinf=1e39, neginf=-1e39)


def relative_error(expected: Values, given: Values) -> float:
    """Gives the size of the difference over that of the values which differ, so that a mask's large ones hide none."""
    if any(a.shape != b.shape or (a.dtype.kind in "OU") != (b.dtype.kind in "OU") for a, b in zip(expected, given)):  # noqa: B905
        return math.inf
    if expected[0].dtype.kind != "f":
        return float(not all(map(np.array_equal, expected, given)))
    first, second = _flat(expected), _flat(given)
    apart = second - first
    size = np.linalg.norm(first * (apart != 0)) or np.linalg.norm(first) or 1
    return float(np.linalg.norm(apart) / size)


def _gain(expected: Values, given: Values) -> float | None:
    first, second = _flat(expected), _flat(given)
    gain = float(first @ second / (first @ first or 1))
    left = np.linalg.norm(second - gain * first)
    return gain if left <= _UNIFORM * min(np.linalg.norm(second - first), np.linalg.norm(second)) else None


def _norm(values: Values) -> float:
    """Gives a figure that no layout changes, by which most tensors are told apart at once."""
    return float(np.linalg.norm(_flat(values))) if values[0].dtype.kind in "fiub" else 0.0


class ValueMatcher:
    """Runs a copy on its original's values. `pairs` and `values` go by the names in the copy."""

    def __init__(
        self,
        original: Graph,
        expected: Mapping[str, Values],
        copy: CopyGraph,
        quantizers: Mapping[str, Quantizer],
        file: ModelFile,
        tick: Callable[[], None],
    ) -> None:
        """`expected` has the original's tensors, and `file` is the copy's. `tick` may end the work at any step."""
        self._original = original
        self._expected = expected
        self._copy = copy
        self._quantizers = quantizers
        self._file = file
        self._tick = tick
        # A tensor of one value, such as a mask without padding, equals others by chance.
        self._norms = {
            name: _norm(values)
            for name, values in expected.items()
            if any(each.size and (each != values[0].flat[0]).any() for each in values if values[0].size)
        }
        graph = copy.graph
        self._arrays = {*copy.types, *(node.outputs[0] for node in graph.nodes_of_type(QUANTIZE))} & graph.data
        self._steps = [node for node in graph.nodes if not self._arrays.isdisjoint(node.outputs)]
        self._pieces = {
            node: Piece.cut(graph, [name for name in node.outputs if name in self._arrays], self._arrays)
            for node in self._steps
        }
        self._blocked = any(node.domain == BLOCKED_DOMAIN for node in graph.nodes)
        self._runtimes: dict[Node, Runtime] = {}
        self._known: dict[str, Pair] = {}
        self._lossy = False
        self.pairs: dict[str, Pair] = {}
        self.values: dict[str, Values] = {}

    def match(self, inputs: Mapping[str, Values], known: Mapping[str, str], lossy: bool) -> None:
        """Pairs what it can. `known` has the original's tensor for those of the copy's that need no evidence."""
        self._known = {name: Pair(tensor) for name, tensor in known.items() if name not in inputs}
        self._lossy = lossy
        self.values = dict(inputs)
        for name, values in inputs.items():
            if name in known and (lossy or not relative_error(self._expected[known[name]], values)):
                self.pairs[name] = Pair(known[name])
            elif pair := self._nearest(values, self.pairs):
                self.pairs[name] = pair
        self._advance(self._steps, self.values, self.pairs)
        tried: set[str] = set()
        # Rounding leaves a lossy copy no exact matches to bring back.
        for _ in range(0 if lossy else _MOST_FAULTS):
            found = next(filter(None, (self._guess(name, tried) for name in self._lost() if name not in tried)), None)
            if found is None:
                break
            name, pair = found
            self._known[name] = pair
            self._advance([self._copy.graph.producers[name], *self._after(name)], self.values, self.pairs)

    def _advance(self, nodes: Sequence[Node], values: dict[str, Values], pairs: dict[str, Pair]) -> None:
        """Runs the nodes, pairs their results, and goes on from the original's values where they are paired."""
        for name in (name for node in nodes for name in node.outputs):
            values.pop(name, None)
            pairs.pop(name, None)
        for node in nodes:
            values |= self._run(node, values)
            for name in node.outputs:
                activation = self._copy.activations.get(name)
                if activation is None or activation.root != name:
                    continue
                pair = self._known.get(name)
                if pair is None and name in values and (self._copy.is_float(name) or not self._lossy):
                    pair = self._nearest(values[name], pairs)
                if pair:
                    pairs[name] = self._measured(name, pair, values.get(name))
                    values |= self._forced(name, pair)

    def _run(self, node: Node, values: Mapping[str, Values]) -> dict[str, Values]:
        """Gives a node's results, or nothing where it throws or a node before it has."""
        self._tick()
        piece = self._pieces[node]
        if not all(name in values for name in piece.sources):
            return {}
        feeds = [dict(zip(piece.sources, x, strict=True)) for x in zip(*map(values.get, piece.sources), strict=True)]
        try:
            if node not in self._runtimes:
                self._runtimes[node] = plain_runtime(self._file, piece.model(feeds[0]), threads=1)
            results = [self._runtimes[node].run(piece.results, feed) for feed in feeds]
        except ModelError:
            return {}
        return dict(zip(piece.results, map(list, zip(*results, strict=True)), strict=True))

    def _nearest(self, values: Values, pairs: Mapping[str, Pair]) -> Pair | None:
        """Finds the first of the original's unpaired tensors that has these values."""
        limit = _SAME_IF_LOSSY if self._lossy else _SAME
        norm = _norm(values)
        taken = {pair.tensor for pair in (*pairs.values(), *self._known.values())}
        found = [
            Pair(tensor, layout, relative_error(self._laid_out(Pair(tensor, layout)), values))
            for tensor, other in self._norms.items()
            if abs(other - norm) <= limit * norm and tensor not in taken
            for layout in self._layouts(tensor, values[0].shape, values[0].dtype)
        ]
        least = min((pair.error for pair in found), default=math.inf)
        return next((pair for pair in found if pair.error <= min(least, limit)), None)

    def _layouts(self, tensor: str, shape: tuple[int, ...], dtype: np.dtype) -> list[Layout]:
        first = self._expected[tensor][0]
        if first.dtype != dtype and not first.dtype.kind == dtype.kind == "f":
            return []
        found = layouts_between(first.shape, shape, self._blocked)
        return [layout for layout in found if layout == Layout() or not self._lossy]

    def _laid_out(self, pair: Pair) -> Values:
        return [pair.layout.of(each) for each in self._expected[pair.tensor]]

    def steps_of(self, name: str) -> Steps | None:
        """Gives the steps to which an activation is rounded, if it is."""
        quantizers = (self._quantizers.get(form) for form in self._copy.activations[name].forms)
        return next((each.steps for each in quantizers if each and each.steps), None)

    def _measured(self, name: str, pair: Pair, given: Values | None) -> Pair:
        """Gives a pair its error. A quantized activation is measured as the next node sees it."""
        if given is None:
            return replace(pair, error=0.0 if self._lossy else math.inf)
        expected = self._laid_out(pair)
        if self._lossy and (steps := self.steps_of(name)):
            real = given if self._copy.is_float(name) else map(steps.dequantized, given)
            given = [steps.rounded(each) for each in real]
        elif name in self._quantizers:
            return pair
        error = relative_error(expected, given)
        is_off = _ROUNDING < error < math.inf and all(x.dtype.kind == "f" and np.isfinite(x).all() for x in given)
        return replace(pair, error=error, gain=_gain(expected, given) if is_off else None)

    def _forced(self, name: str, pair: Pair) -> dict[str, Values]:
        """Gives the original's values in the type of the copy's tensor, where they can be brought to it."""
        expected = self._laid_out(pair)
        if name in self._quantizers and expected[0].dtype.kind == "f":
            steps = self.steps_of(name)
            return {name: [steps.quantized(each) for each in expected]} if steps else {}
        with np.errstate(over="ignore"):
            return {name: [each.astype(self._copy.types[name].dtype, "C", copy=False) for each in expected]}

    def _after(self, name: str) -> list[Node]:
        reached = self._copy.graph.downstream([name])
        return [node for node in self._steps if not reached.isdisjoint(node.reads)]

    def _lost(self) -> list[str]:
        """Gives the unpaired tensors that lead to a pair with an error, and the last paired ones before them."""
        graph = self._copy.graph
        wrong = [name for name, pair in self.pairs.items() if pair.error > _ROUNDING]
        pieces = [Piece.cut(graph, [name], self.pairs) for name in wrong]
        names = {name for piece in pieces for node in piece.nodes for name in node.reads} - self._known.keys()
        roots = {activation.root for activation in self._copy.activations.values()}
        return [
            name for node in self._steps for name in node.outputs if name in names & roots & self._copy.types.keys()
        ]

    def _guess(self, name: str, tried: set[str]) -> tuple[str, Pair] | None:
        """Finds the original's tensor that, in place of the copy's, makes most of the next nodes' results match."""
        tried.add(name)
        nodes = self._after(name)[:_LOOKAHEAD]
        # A paired tensor may stand for a later one, if the copy lacks what comes between. All its users then match.
        needed = {user.outputs[0] for user in self._copy.activations[name].users} if name in self.pairs else set()
        best, best_score = None, (0, 0)
        for guess in self._guesses(name):
            score = self._evidence(name, guess, nodes, needed)
            if score > best_score:
                best, best_score = (name, guess), score
            if best_score == (_CONVINCING_MATCHES, 0):
                break
        return best

    def _evidence(self, name: str, guess: Pair, nodes: Sequence[Node], needed: set[str]) -> tuple[int, int]:
        """Gives how many of the nodes' results match under a guess and, negated, how many come before the first."""
        later = {output for node in nodes for output in node.outputs}
        values = self.values | self._forced(name, guess)
        pairs = {key: pair for key, pair in self.pairs.items() if key not in later} | {name: guess}
        following = self._original.downstream([guess.tensor])
        matches: set[str] = set()
        misses, is_telling = 0, False
        for node in nodes:
            self._advance([node], values, pairs)
            found = {x for x in node.outputs if x in pairs and pairs[x].error <= _ROUNDING}
            if any(pairs[each].tensor not in following for each in found):
                break
            matches |= found
            misses += not matches
            # A node that only moves values may match wherever the original moves them alike.
            is_telling |= any(node.op_type not in (*MOVERS, "Transpose") or each in self._known for each in found)
            if is_telling and len(matches) >= _CONVINCING_MATCHES and needed <= matches:
                break
        return (min(len(matches), _CONVINCING_MATCHES), -misses) if is_telling and needed <= matches else (0, 0)

    def _guesses(self, name: str) -> list[Pair]:
        """Gives the tensors that the original computes next from the same pairs and, for an extra node, those pairs."""
        graph, own = self._copy.graph, self._copy.types[name]
        shape = self.values[name][0].shape if name in self.values else own.shape
        piece = Piece.cut(graph, [name], self.pairs)
        sources = [self.pairs[x].tensor for x in ([name] if name in self.pairs else piece.sources) if x in self.pairs]
        taken = {pair.tensor for pair in self.pairs.values()}
        reached = set(sources)
        nearby: list[str] = []
        for node in self._original.nodes:
            if not reached.isdisjoint(node.reads) and len(nearby) < _NEARBY_NODES:
                nearby += [each for each in node.outputs if each in self._norms and each not in taken]
                reached.update(self._original.data.intersection(node.outputs) - taken)
        kind = kind_of(graph.producers[name])
        blocks = {pair.layout.block for pair in self.pairs.values()} - {0}
        options = []
        for index, tensor in enumerate(nearby):
            first = self._expected[tensor][0]
            layouts = self._layouts(tensor, shape, own.dtype)
            # A node may throw, or give another shape than the same operator does in the original.
            is_twin = not index and kind_of(self._original.producers[tensor]) == kind
            if not layouts and (is_twin or name not in self.values) and first.ndim == len(shape):
                layouts = self._layouts(tensor, first.shape, own.dtype)
            options.append([Pair(tensor, x) for x in layouts if not (blocks and x.block) or x.block in blocks])
        options = list(filter(None, options))
        # Behind a fused node, the right one may come late. It is likely to be read as the copy's is.
        readers = {kind_of(user) for user in graph.data_users(name)}
        options[1:] = sorted(
            options[1:], key=lambda x: readers.isdisjoint(map(kind_of, self._original.users[x[0].tensor]))
        )
        del options[_MOST_GUESSES:]
        repeats = [
            Pair(x) for x in sources if name not in self.pairs and Layout() in self._layouts(x, shape, own.dtype)
        ]
        return [*itertools.chain(*options[:1], repeats, *options[1:])]
