"""The search for a repair, on made-up harm, where the fewest nodes are known."""

import math

import numpy as np
import pytest

from dxonnx.causes.pairing import Block
from dxonnx.causes.search import PlanSearch, TrialResult
from dxonnx.commands.repair.steps import split_seeds
from dxonnx.graphs.graph import Node

BLOCKS = [Block((str(at),), (), (), (Node(str(at), "Conv", "", (), ()),)) for at in range(200)]


def search(harm, max_nodes=100):
    """`harm` takes the places of the blocks that are left in the copy, and gives an error in tolerances."""
    tried = set()

    def measure(plan):
        tried.add(plan)
        left = {at for at, block in enumerate(BLOCKS) if block not in plan.blocks}
        error = math.hypot(harm(left), 0.02 * math.sqrt(len(left)))
        return TrialResult(passed=error <= 1, enough=error <= 0.9, error=error, damage=error)

    plan = PlanSearch(BLOCKS, measure, measure, max_nodes).run([])
    return sorted(int(block.results[0]) for block in plan.blocks), len(tried)


@pytest.mark.parametrize("faults", [[0], [199], [61, 140], [3, 4, 97, 150, 198]])
def test_faults_that_each_ruin_everything_take_few_trials(faults):
    found, trials = search(lambda left: 5 * (not left.isdisjoint(faults)))
    assert found == faults and trials <= 20 * len(faults) + 20


@pytest.mark.parametrize("pair", [(99, 100), (10, 11), (5, 180)])
def test_a_fault_that_needs_two_nodes_to_show_takes_one_to_mend(pair):
    found, _ = search(lambda left: 5 * left.issuperset(pair))
    assert len(found) == 1 and found[0] in pair


def test_a_fault_within_the_tolerance_is_mended_beside_a_worse_one_but_noise_is_not():
    harms = {20: 4, 120: 0.8, 160: 0.2}

    def harm(left):
        return math.hypot(*(size for at, size in harms.items() if at in left))

    assert search(harm)[0] == [20, 120]
    assert search(harm, max_nodes=1)[0] == [20]


def test_the_limit_holds_where_it_allows_no_repair():
    assert search(lambda left: 9 * (7 in left) + 3 * (8 in left) + 2 * (90 in left), max_nodes=2)[0] == [7, 8]


def test_both_parts_of_the_seeds_get_the_rare_faults():
    badness = np.zeros(5000, int)
    badness[[40, 41]] = 2
    split = split_seeds(np.argsort(-badness, kind="stable"), 100)
    assert sorted([*split.choosing, *split.held_out]) == list(range(5000))
    assert set(split.screening) < set(split.choosing)
    assert [badness[rows].sum() for rows in (split.screening, split.held_out)] == [2, 2]
