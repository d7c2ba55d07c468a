"""The choice of edits, on made-up texts whose edits have known effects."""

import numpy as np
import pytest

from dxonnx.constraints.texts.edits import NO_EDIT, EditMenu, Site
from dxonnx.search.attacks.edit_planner import EditPlanner, nearness

WORDS = 8
MENU = EditMenu("x" * WORDS, [Site(at, at + 1, [f"<{edit}>" for edit in range(30)]) for at in range(WORDS)], 99)


def band(rng, scale):
    """Gives the levels of any move, where two models part within a fiftieth of the way to a boundary in reach."""
    sizes = scale * np.exp(rng.normal(size=WORDS)) * rng.choice([-1, 1], WORDS)
    effects = sizes[MENU.site_of] * rng.normal(1, 0.3, len(MENU.site_of))
    boundary = effects[MENU.edits_at(rng.choice(WORDS, 2, replace=False), rng.random(2))].sum()

    def levels(move):
        past = effects[move[move > NO_EDIT]].sum() - boundary
        return np.array([[past, -past]]) + abs(boundary) / 50

    return levels


@pytest.mark.parametrize("scale", [0.01, 10])
def test_it_lands_in_a_narrow_band_far_more_often_than_chance_at_any_scale(scale):
    aimed = by_chance = 0
    for rng in map(np.random.default_rng, range(20)):
        levels = band(rng, scale)
        drawn = (MENU.edits_at(rng.choice(WORDS, 2, replace=False), rng.random(2)) for _ in range(16))
        by_chance += any(nearness(levels(move)) > 0 for move in drawn)
        planner = EditPlanner(MENU, 2, levels(np.full(2, NO_EDIT)))
        while planner.tries < 16 and nearness(levels(move := planner.propose(rng))) < 0:
            planner.learn(move, levels(move))
        aimed += planner.tries < 16
    assert aimed >= 1.5 * by_chance > 0, (aimed, by_chance)


def test_it_neither_repeats_a_text_nor_stays_at_words_whose_edits_all_do_the_same():
    rng = np.random.default_rng(0)
    planner = EditPlanner(MENU, 2, np.array([[-1.0]]))
    planner.weigh(np.eye(WORDS)[0])
    moves = []
    for _ in range(80):
        moves.append(planner.propose(rng))
        planner.learn(moves[-1], np.array([[-0.5 if 0 in MENU.sites_of(moves[-1]) else -1]]))
    assert len(set(map(MENU.edited, moves))) == planner.tries == 80
    assert set(MENU.sites_of(np.array(moves[:20])).ravel()) >= set(range(WORDS))
