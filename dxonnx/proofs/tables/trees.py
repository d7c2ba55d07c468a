"""The votes in an ensemble's leaves, and the part of its trees that a seed's region can reach."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxonnx.graphs.graph import Node
from dxonnx.inputs.form import Array
from dxonnx.model_files.ensembles import BranchMode, Ensemble
from dxonnx.proofs.errors import NotCovered

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
"""Both as the operator `TreeEnsemble` numbers them."""
_FEATURE_BITS = 62
"""A path remembers the features that it changes by their remainder of this. Two may count as one, which prunes less."""
ROOT = -1
"""Stands for the way into a tree, before any fork."""


@dataclass(frozen=True, eq=False)
class Votes:
    """What an ensemble adds up: `base` and the `leaves` `(leaves, targets)` that an input reaches."""

    leaves: Array
    base: Array
    transform: str


def read_votes(node: Node, ensemble: Ensemble) -> Votes:
    """Reads the leaves in the ensemble's order. A classifier of two classes that votes for only one has one target."""
    given: dict[str, Any] = {key.removesuffix("_as_tensor"): value for key, value in node.attributes.items()}
    aggregate, transform = given.get("aggregate_function", "SUM"), given.get("post_transform", "NONE")
    aggregate = aggregate if isinstance(aggregate, str) else _AGGREGATES[aggregate]
    if aggregate not in ("SUM", "AVERAGE"):
        raise NotCovered(f"its trees' votes are joined by {aggregate}")
    classes = len(given.get("classlabels_int64s") or given.get("classlabels_strings") or ())
    leaf, target, weight = _listed_votes(given, "class" if classes else "target")
    base = np.asarray(given.get("base_values", ()), np.float64)
    if not np.isfinite(np.append(weight, base)).all():
        raise NotCovered("a vote of its trees is not finite")
    width = classes or given.get("n_targets") or int(target.max()) + 1
    if classes == 2 and len(np.unique(target)) == 1:
        width, target, base = 1, np.zeros_like(target), base[-1:]
    leaves = np.zeros((ensemble.leaf_count, width))
    np.add.at(leaves, (leaf, target), weight / (len(ensemble.roots) if aggregate == "AVERAGE" else 1))
    transform = transform if isinstance(transform, str) else _TRANSFORMS[transform]
    return Votes(leaves, np.pad(base, (0, width - len(base))), transform)


def _listed_votes(given: Mapping[str, Any], prefix: str) -> tuple[Array, Array, Array]:
    """Gives each vote's leaf, target and weight."""
    if "leaf_weights" in given:
        weights = np.asarray(given["leaf_weights"], np.float64)
        return np.arange(len(weights)), np.asarray(given["leaf_targetids"]), weights
    is_leaf = np.asarray(given["nodes_modes"]) == "LEAF"
    stride = max(given["nodes_nodeids"]) + 1
    keys = (np.asarray(given["nodes_treeids"]) * stride + given["nodes_nodeids"])[is_leaf]
    voters = np.asarray(given[f"{prefix}_treeids"]) * stride + given[f"{prefix}_nodeids"]
    # A vote at a branch counts for nothing.
    counts = np.isin(voters, keys)
    order = keys.argsort(kind="stable")
    leaves = order[keys[order].searchsorted(voters[counts])]
    return leaves, np.asarray(given[f"{prefix}_ids"])[counts], np.asarray(given[f"{prefix}_weights"], float)[counts]


@dataclass(frozen=True, eq=False)
class Pruned:
    """The trees as far as a region reaches. A *fork* is a branch that may go both ways there.

    The *ways* out of fork `n` are `2 * n` if its test holds, and `2 * n + 1` if it doesn't.
    """

    fork_tests: Array
    fork_ways: Array
    """The way that leads to each fork, or `ROOT`."""
    leaves: Array
    """Those that can be reached, tree by tree."""
    leaf_ways: Array
    starts: Array
    """Where each tree's leaves start."""


class Forest:
    """An ensemble with its votes. Its branches share *tests*, so that each is worked out once."""

    def __init__(self, ensemble: Ensemble, votes: Votes, first_column: int) -> None:
        """`first_column` is where the ensemble's columns start among those of its model."""
        self.ensemble = ensemble
        self.votes = votes
        own_set = np.where(ensemble.comparison == BranchMode.MEMBER, np.arange(len(ensemble.column)), -1)
        tests = [ensemble.column, ensemble.comparison, ensemble.threshold, ensemble.missing_is_true, own_set]
        _, self._examples, test_of = np.unique(np.column_stack(tests), return_index=True, return_inverse=True, axis=0)
        self._test_of = test_of.reshape(-1)
        self.test_columns = first_column + ensemble.column[self._examples].astype(np.intp)
        turns = {column: ensemble.turning_values(column) for column in np.unique(ensemble.column).tolist()}
        self.turns = {first_column + column: values for column, values in turns.items()}
        """By column, the values from which some test goes another way."""

    def holds(self, columns: Array) -> Array:
        """Tells which tests hold on which of `(rows, columns)`, as `(tests, rows)`."""
        values = columns.T[self.test_columns]
        return self.ensemble.holds(self._examples.repeat(len(columns)), values.reshape(-1)).reshape(values.shape)

    def prune(self, holds: Array, at_seed: Array, owners: Array, max_changed: int | None) -> Pruned:
        """Walks all the trees level by level, and leaves out what the region can't reach.

        For each test, `holds` has its outcomes over the region, `at_seed` that on the seed, and `owners` its feature.
        """
        ensemble = self.ensemble
        outcomes = np.stack([holds.any(axis=1), ~holds.all(axis=1)])
        bits = 1 << (owners % _FEATURE_BITS)
        # For each path: its node, its tree, its last way, the features that it changes, and their count.
        paths = np.zeros((5, len(ensemble.roots)), np.int64)
        paths[:3] = ensemble.roots, np.arange(len(ensemble.roots)), np.full(len(ensemble.roots), ROOT)
        ends, forks, fork_count = [], [np.zeros((2, 0), np.int64)], 0
        while paths.size:
            ends.append(paths[:3, paths[0] < 0])
            paths = paths[:, paths[0] >= 0]
            test = self._test_of[paths[0]]
            sides = np.stack([paths, paths])
            sides[:, 0] = ensemble.if_true[paths[0]], ensemble.if_false[paths[0]]
            changes = np.stack([~at_seed[test], at_seed[test]]) & (paths[3] & bits[test] == 0)
            sides[:, 3] |= changes * bits[test]
            sides[:, 4] += changes
            taken = outcomes[:, test] & (sides[:, 4] <= (max_changed or np.inf))
            # A side that only the limit on the changes rules out makes no fork: its input breaks that limit anyway.
            is_fork = taken.all(axis=0)
            forks.append(np.stack([test[is_fork], paths[2, is_fork]]))
            sides[:, 2, is_fork] = 2 * (fork_count + np.arange(is_fork.sum())) + np.arange(2)[:, None]
            fork_count += int(is_fork.sum())
            paths = np.hstack([sides[0][:, taken[0]], sides[1][:, taken[1]]])
        reached = np.hstack(ends)
        nodes, trees, ways = reached[:, reached[1].argsort(kind="stable")]
        fork_tests, fork_ways = np.hstack(forks)
        return Pruned(fork_tests, fork_ways, ~nodes, ways, trees.searchsorted(np.arange(len(ensemble.roots))))
