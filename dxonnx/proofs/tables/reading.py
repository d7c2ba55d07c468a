"""Reads a model as a *front*, in which each column follows one feature, and weighted sums on top of that.

The front is run by onnxruntime, so its encoders and its rounding are the model's own. The sums are of its columns, of
the votes of trees that test those, and of ReLUs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from onnx import TensorProto

from dxonnx.graphs.graph import Node
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras, Sample, rows_of
from dxonnx.model_files.ensembles import OPERATORS, front_of, read_ensembles
from dxonnx.models.model import Model
from dxonnx.models.probes import Probe, plain_runtime
from dxonnx.proofs.errors import NotCovered
from dxonnx.proofs.feeding import FLOAT64, ScoreSource, score_source_of
from dxonnx.proofs.tables.operators import MOVED_INPUTS, PARTIAL, moved, separable_result, summed_result
from dxonnx.proofs.tables.tensors import Dependence, Separable, Softmax, Sums
from dxonnx.proofs.tables.trees import Forest, read_votes

_MOST_SUMMED_COLUMNS = 2048
"""The weights of sums are held in full, and grow with the square of this."""
_MOST_RELUS = 256
"""Each is a whole variable of the program. With more, HiGHS hardly ever finishes."""
_KEEP_PROPORTIONS = ("Identity", "ZipMap", "Reshape", "Flatten", "Normalizer")

Value = Separable | Sums | Softmax


@dataclass(frozen=True, eq=False)
class Scores:
    """One output's scores, and the way to them."""

    sums: Sums
    """The flat values of `source.tensor`, or their logits if it is a softmax."""
    source: ScoreSource
    are_shares: bool
    """Whether `sums` are probabilities themselves, as a forest's are."""


@dataclass(eq=False)
class TableModel:
    """A model that has been read. Its terms are numbered from 1, in the order of `blocks`, and term 0 is 1."""

    model: Model
    blocks: list[Array | Forest | Sums] = field(default_factory=list)
    """Each gives some terms: the front's columns of these numbers, a forest's votes, or the ReLUs of these sums."""
    terms: int = 1
    owner: Array = field(default_factory=lambda: np.zeros(0, np.intp))
    dependence: Array = field(default_factory=lambda: np.zeros(0, np.intp))
    """Both have one entry for each column of the front."""
    outputs: list[Scores] = field(default_factory=list)
    run_front: Callable[[Array, Extras], Array] = field(init=False)
    """From flat stored inputs and one seed's other tensors to float64 `(batch, columns)`."""

    @property
    def forests(self) -> list[Forest]:
        return [block for block in self.blocks if isinstance(block, Forest)]

    @property
    def summed_columns(self) -> Array:
        """Gives the columns that go into a sum as they are."""
        return np.concatenate([np.zeros(0, np.intp), *(each for each in self.blocks if isinstance(each, np.ndarray))])


def read_table_model(model: Model, form: InputSpec, sample: Sample) -> TableModel:
    """Reads a model, or raises `NotCovered`."""
    if (model.adapter.fixed_batch or 1) > 1 or set(model.preprocessor.batch_axes.values()) != {0}:
        raise NotCovered(f"{model.name} takes its inputs in batches of a fixed layout")
    sources = [score_source_of(model, output) for output in model.outputs]
    try:
        return _Reader(model, form, rows_of(sample, slice(1))).read(sources)
    except NotCovered as gap:
        raise NotCovered(f"in {model.name}, {gap}") from None


class _Reader:
    """Works out what each tensor is, from the scores backwards, so that a model's label needn't be covered."""

    def __init__(self, model: Model, form: InputSpec, seed: Sample) -> None:
        self._form = form
        self._graph = graph = model.file.graph()
        self._result = TableModel(model)
        self._ensembles = dict(zip(graph.nodes_of_type(*OPERATORS), read_ensembles(graph), strict=True))
        self._tensors = Probe(model, graph, graph.producers).tensors_on(model.adapter.feed_of(*seed))
        """What each tensor is on one seed, for its shape or, if it is constant, its values."""
        self._known: dict[str, Value] = self._inputs(model, seed[1])
        self._first_columns: dict[str, int] = {}
        self._lifted: dict[str, Sums] = {}

    def read(self, sources: list[ScoreSource]) -> TableModel:
        result = self._result
        for source in sources:
            value = self._value(source.tensor)
            if isinstance(value, Softmax) and not source.of_logs:
                raise NotCovered("probabilities are compared as plain values")
            sums = value.logits if isinstance(value, Softmax) else self._sums(source.tensor)
            result.outputs.append(Scores(sums, source, source.of_logs and not isinstance(value, Softmax)))
        names = list(self._first_columns)
        front = plain_runtime(result.model.file, front_of(self._graph, names), threads=1)

        def run_front(inputs: Array, extras: Extras) -> Array:
            stored = inputs.reshape(-1, *self._form.shape).astype(self._form.dtype)
            repeated = {name: values.repeat(len(inputs), axis=0) for name, values in extras.items()}
            tensors = front.run(names, result.model.preprocessor(stored, repeated))
            # Trees compare whole numbers as float32.
            floats = (each if each.dtype.kind == "f" else each.astype(np.float32) for each in tensors)
            return np.hstack([each.reshape(len(inputs), -1) for each in floats], dtype=np.float64)

        result.run_front = run_front
        return result

    def _inputs(self, model: Model, extras: Extras) -> dict[str, Value]:
        """Finds the feature behind each value that the model is fed, from how the preprocessing moves four rows."""
        count = int(np.prod(self._form.shape))
        numbers = np.arange(1.0, count + 1)
        rows = torch.from_numpy(numbers ** np.arange(-1, 3)[:, None] * [[0], [1], [1], [1]])
        repeated = {name: values.repeat(len(rows), axis=0) for name, values in extras.items()}
        known: dict[str, Value] = {}
        for name, fed in model.preprocessor(rows.reshape(-1, *self._form.shape), repeated, FLOAT64).items():
            slope, number, square = (fed[1:] - fed[0]).numpy().reshape(3, *self._tensors[name].shape)
            owner = np.rint(number / np.where(slope == 0, 1, slope))
            if not np.allclose(square, slope * owner**2, rtol=1e-9, atol=0):
                raise NotCovered("the inputs are mixed or resized")
            dependence = Dependence.AFFINE
            if self._tensors[name].dtype.kind != "f":
                is_exact = self._tensors[name].dtype.kind in "iu" and np.isin(slope, (0, 1)).all()
                dependence = Dependence.AFFINE if is_exact else Dependence.ANY
            known[name] = Separable(owner.astype(np.intp) - 1, np.full(owner.shape, dependence))
        return known

    def _constant(self, name: str) -> Array:
        values = None if name in self._graph.data else self._tensors.get(name, self._graph.constant(name))
        if values is None:
            raise NotCovered(f"the tensor {name!r} would have to be constant")
        return values

    def _value(self, name: str) -> Value:
        if name not in self._known:
            node = self._graph.producers.get(name)
            is_data = node is not None and name in self._graph.data
            self._known[name] = self._of_node(node, name) if node and is_data else self._fixed(name)
        return self._known[name]

    def _fixed(self, name: str) -> Separable:
        return Separable.fixed(self._constant(name).shape)

    def _of_node(self, node: Node, name: str) -> Value:
        if node in self._ensembles or node.op_type == "LinearClassifier":
            if name != node.outputs[-1]:
                raise NotCovered("a label is computed with")
            return self._of_classifier(node, self._of_forest(node) if node in self._ensembles else self._linear(node))
        if node.subgraphs or node.domain not in ("", "ai.onnx.ml"):
            raise NotCovered(f"the operator {node.kind} is not covered")
        moves = MOVED_INPUTS.get(node.op_type)
        names = [each for each in (node.inputs[moves] if moves else node.inputs) if each]
        operands = [self._value(each) for each in names]
        if any(isinstance(each, Softmax) for each in operands):
            return self._after_softmax(node, operands)
        if node.op_type == "ZipMap":
            return operands[0]
        separable = [each for each in operands if isinstance(each, Separable)]
        example = self._tensors.get(name, np.zeros(()))
        shape = example.shape
        if moves:
            parts = separable if len(separable) == len(operands) else [self._sums(each) for each in names]
            return moved(node, name, shape, parts, self._constant, self._graph.model)
        if len(separable) == len(operands) and (result := separable_result(node, separable, example)):
            if node.op_type in PARTIAL:
                # Every column of the front is checked to be finite.
                self._first_column(name, result)
            return result
        if node.op_type == "Relu":
            return self._relus(self._sums(names[0]))
        if node.op_type == "LinearRegressor":
            return self._of_classifier(node, self._linear(node))
        return summed_result(node, self._sums, self._constant, self._graph.data).reshaped(shape)

    def _after_softmax(self, node: Node, operands: list[Value]) -> Value:
        """Passes probabilities on through what keeps their proportions."""
        keeps = node.op_type in _KEEP_PROPORTIONS
        if node.op_type == "Cast":
            keeps = node.attributes["to"] in (TensorProto.FLOAT, TensorProto.DOUBLE)
        if node.op_type == "Mul" and isinstance(operands[0], Softmax):
            factors = self._constant(node.inputs[1])
            keeps = factors.min() == factors.max() > 0
        if not keeps:
            raise NotCovered(f"the operator {node.op_type} follows its probabilities")
        return operands[0]

    def _add_block(self, block: Array | Forest | Sums, shape: tuple[int, ...]) -> Sums:
        sums = Sums.of_terms(self._result.terms, shape)
        self._result.blocks.append(block)
        self._result.terms = sums.weights.shape[-1]
        return sums

    def _first_column(self, name: str, value: Separable) -> int:
        """Makes a tensor part of the front, and gives where its columns start."""
        result = self._result
        if name not in self._first_columns:
            self._first_columns[name] = len(result.owner)
            result.owner = np.append(result.owner, value.owner)
            result.dependence = np.append(result.dependence, value.dependence)
        return self._first_columns[name]

    def _sums(self, name: str) -> Sums:
        if name not in self._graph.data:
            return Sums.constant(self._constant(name))
        value = self._value(name)
        if isinstance(value, Softmax):
            raise NotCovered("probabilities are summed")
        if isinstance(value, Sums):
            return value
        if len(self._result.summed_columns) + value.owner.size > _MOST_SUMMED_COLUMNS:
            raise NotCovered(f"over {_MOST_SUMMED_COLUMNS:,} columns are summed")
        if name not in self._lifted:
            columns = self._first_column(name, value) + np.arange(value.owner.size)
            self._lifted[name] = self._add_block(columns, value.owner.shape)
        return self._lifted[name]

    def _relus(self, sums: Sums) -> Sums:
        before = [each for each in self._result.blocks if isinstance(each, Sums)]
        if sum(int(np.prod(each.shape)) for each in (*before, sums)) > _MOST_RELUS:
            raise NotCovered(f"there are over {_MOST_RELUS} ReLUs")
        return self._add_block(sums, sums.shape)

    def _of_forest(self, node: Node) -> Sums:
        source = self._value(node.inputs[0])
        if not isinstance(source, Separable):
            raise NotCovered("the trees test columns that mix several features")
        ensemble = self._ensembles[node]
        votes = read_votes(node, ensemble)
        forest = Forest(ensemble, votes, self._first_column(node.inputs[0], source))
        return self._add_block(forest, (1, len(votes.base))).plus(Sums.constant(votes.base))

    def _linear(self, node: Node) -> Sums:
        inputs = self._sums(node.inputs[0]).reshaped((1, int(np.prod(self._tensors[node.inputs[0]].shape))))
        coefficients = np.reshape(node.attributes["coefficients"], (-1, inputs.shape[1]))
        intercepts = np.asarray(node.attributes.get("intercepts", np.zeros(len(coefficients))))
        return inputs.through(coefficients[: len(intercepts)].T).plus(Sums.constant(intercepts))

    def _of_classifier(self, node: Node, sums: Sums) -> Sums | Softmax:
        """Applies the `post_transform` of trees or of a linear model, and gives a lone score its second class."""
        forest = self._result.blocks[-1] if node in self._ensembles else None
        is_forest = isinstance(forest, Forest)
        transform = forest.votes.transform if isinstance(forest, Forest) else node.attributes.get("post_transform")
        is_lone = sums.shape[1] == 1 and "Classifier" in node.op_type
        if transform in (None, "NONE"):
            both = sums.through(np.array([[-1.0, 1.0]])) if is_lone else sums
            are_shares = is_lone and isinstance(forest, Forest) and forest.votes.leaves.min() >= 0
            return both.plus(Sums.constant(np.array([1.0, 0.0]))) if are_shares else both
        if transform == "SOFTMAX" and not is_lone:
            return Softmax(sums)
        are_opposed = not is_forest and sums.shape[1] == 2 and not sums.weights.sum(axis=1).any()
        if transform == "LOGISTIC" and (sums.shape[1] == 1 or are_opposed):
            return Softmax(sums.through(np.diag([0.0, 1.0])[-sums.shape[1] :]))
        raise NotCovered(f"{sums.shape[1]} scores go through {transform}")
