"""The tree ensembles in a graph: their branches as arrays, and the part of the graph that feeds them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from dxonnx.graphs.graph import Graph, needed_for

Array = NDArray[Any]

OPERATORS = frozenset({"TreeEnsembleClassifier", "TreeEnsembleRegressor", "TreeEnsemble"})


class BranchMode(IntEnum):
    """The test at a branch, numbered as the operator `TreeEnsemble` numbers its modes."""

    LEQ = 0
    LT = 1
    GTE = 2
    GT = 3
    EQ = 4
    NEQ = 5
    MEMBER = 6


_HOLDS = np.array([[1, 1, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1], [0, 1, 0], [1, 0, 1], [0, 0, 0]], bool)
"""By comparison, whether it holds for a value below, at and above the threshold. Membership is looked up."""


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The trees of one node, as arrays with one entry a branch.

    A root or a child is a branch's number, or `~number` for a leaf.
    """

    name: str
    source: str
    """The tensor whose columns it tests."""
    leaf_count: int
    roots: Array
    column: Array
    comparison: Array
    threshold: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    members: Mapping[int, Array]
    """For each branch that tests membership, its values."""

    def leaves(self, columns: Array) -> Array:
        """Gives the leaf that each row of `(batch, columns)` ends in, as `(batch, trees)`."""
        at = np.tile(self.roots, len(columns))
        walking = np.flatnonzero(at >= 0)
        while walking.size:
            branch = at[walking]
            holds = self.holds(branch, columns[walking // len(self.roots), self.column[branch]])
            at[walking] = np.where(holds, self.if_true[branch], self.if_false[branch])
            walking = walking[at[walking] >= 0]
        return ~at.reshape(len(columns), -1)

    def holds(self, branch: Array, values: Array) -> Array:
        """Tells, for each value, whether its branch's test is true."""
        threshold = self.threshold[branch]
        comparison = self.comparison[branch]
        holds: Array = _HOLDS[comparison, (values >= threshold).astype(np.intp) + (values > threshold)]
        for index in np.flatnonzero(comparison == BranchMode.MEMBER).tolist():
            holds[index] = values[index] in self.members[int(branch[index])]
        missing_holds = self.missing_is_true[branch] | (comparison == BranchMode.NEQ)
        return np.where(np.isnan(values), missing_holds, holds)

    def turning_values(self, column: int) -> Array:
        """Gives, sorted, each float64 at which a branch on `column` goes another way than just below it."""
        on_column = self.column == column
        below, at, above = _HOLDS[self.comparison[on_column]].T
        thresholds = self.threshold[on_column]
        listed = [values for branch, values in self.members.items() if on_column[branch]]
        passed = np.concatenate([thresholds[at != above], *listed])
        return np.unique(np.concatenate([thresholds[below != at], *listed, np.nextafter(passed, np.inf)]))


def read_ensembles(graph: Graph) -> list[Ensemble]:
    """Reads every tree ensemble of a graph, each under a name that no other has."""
    nodes = graph.nodes_of_type(*OPERATORS)
    names = [node.name or node.op_type for node in nodes]
    ensembles = []
    for index, (node, name) in enumerate(zip(nodes, names, strict=True)):
        read = _from_branch_list if node.op_type == "TreeEnsemble" else _from_node_list
        unique = name if names.count(name) == 1 else f"{name}#{index + 1}"
        given = {key.removesuffix("_as_tensor"): np.asarray(value) for key, value in node.attributes.items()}
        ensembles.append(read(unique, node.input(0), given))
    return ensembles


def _missing_is_true(given: Mapping[str, Array]) -> Array:
    flags = given.get("nodes_missing_value_tracks_true", np.zeros(0))
    return flags.astype(bool) if flags.size else np.zeros(len(given["nodes_modes"]), bool)


def _from_node_list(name: str, source: str, given: Mapping[str, Array]) -> Ensemble:
    """Reads the classifier or the regressor, which list branches and leaves together, by tree and id."""
    modes, mode_of_node = np.unique(given["nodes_modes"], return_inverse=True)
    numbered = [BranchMode.__members__.get(mode.removeprefix("BRANCH_"), -1) for mode in modes]
    comparison = np.array(numbered)[mode_of_node]
    is_branch = comparison >= 0
    number = np.where(is_branch, is_branch.cumsum() - 1, ~((~is_branch).cumsum() - 1))
    tree_keys = given["nodes_treeids"] * (given["nodes_nodeids"].max() + 1)
    keys = tree_keys + given["nodes_nodeids"]
    order = keys.argsort(kind="stable")

    def children(attribute: str) -> Array:
        return np.asarray(number[order[keys[order].searchsorted((tree_keys + given[attribute])[is_branch])]])

    if_true = children("nodes_truenodeids")
    if_false = children("nodes_falsenodeids")
    return Ensemble(
        name=name,
        source=source,
        leaf_count=int((~is_branch).sum()),
        roots=number[~np.isin(number, np.concatenate([if_true, if_false]))],
        column=given["nodes_featureids"][is_branch],
        comparison=comparison[is_branch],
        threshold=given["nodes_values"][is_branch].astype(np.float64),
        if_true=if_true,
        if_false=if_false,
        missing_is_true=_missing_is_true(given)[is_branch],
        members={},
    )


def _from_branch_list(name: str, source: str, given: Mapping[str, Array]) -> Ensemble:
    """Reads a `TreeEnsemble`, which lists only branches, and ends each set of members with a NaN."""
    comparison = given["nodes_modes"].astype(np.intp)
    listed = given.get("membership_values", np.zeros(0)).astype(np.float64)
    sets = [part[~np.isnan(part)] for part in np.split(listed, np.flatnonzero(np.isnan(listed)))]
    return Ensemble(
        name=name,
        source=source,
        leaf_count=len(given["leaf_weights"]),
        roots=given["tree_roots"],
        column=given["nodes_featureids"],
        comparison=comparison,
        threshold=given["nodes_splits"].astype(np.float64),
        if_true=np.where(given["nodes_trueleafs"], ~given["nodes_truenodeids"], given["nodes_truenodeids"]),
        if_false=np.where(given["nodes_falseleafs"], ~given["nodes_falsenodeids"], given["nodes_falsenodeids"]),
        missing_is_true=_missing_is_true(given),
        members=dict(zip(np.flatnonzero(comparison == BranchMode.MEMBER).tolist(), sets, strict=False)),
    )


def is_all_trees(graph: Graph) -> bool:
    """Tells whether the inputs reach the outputs only through ensembles."""
    without_trees = replace(graph, nodes=tuple(node for node in graph.nodes if node.op_type not in OPERATORS))
    return without_trees.downstream(graph.inputs, through_shapes=True).isdisjoint(graph.outputs)


def front_of(graph: Graph, tensors: Sequence[str]) -> onnx.ModelProto:
    """Gives the model cut off at `tensors`, such as a pipeline's encoders and scalers. It takes any batch size."""
    model = graph.model
    nodes = needed_for(graph.nodes, tensors)
    needed = {*tensors, *(name for node in nodes for name in node.reads)}
    inputs = [value for value in model.graph.input if value.name in graph.inputs]
    front = helper.make_graph(
        [node.proto for node in nodes],
        model.graph.name,
        [helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, None) for value in inputs],
        [helper.make_empty_tensor_value_info(name) for name in tensors],
        [tensor for name, tensor in graph.initializers.items() if name in needed],
    )
    return helper.make_model(
        front, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4), functions=model.functions
    )
