"""What each kind of oracle holds an input to."""

import numpy as np
import pytest

from dxonnx.config.task_settings import OracleSettings
from dxonnx.oracles import build_oracles
from dxonnx.tasks import TASKS
from dxonnx.tasks.box_heads import PROPOSALS
from dxonnx.tasks.box_outlines import COLUMNS

FIRST = [2.0, 0.0]
SECOND = [0.0, 2.0]


def classifiers(count, target=None):
    task = TASKS["classification"].stored(OracleSettings(), 0.001, 2, None).aimed(target, None, None)
    (oracle,) = build_oracles(task, count)
    return oracle


def found(oracle, seed, changed, **how):
    expected = oracle.expect(oracle.remember(np.array([seed])), **how)
    return bool(oracle.judge(np.array([changed]), expected).found[0])


def test_a_lone_model_is_held_to_its_answer_on_the_seed():
    assert found(classifiers(1), [FIRST], [SECOND])
    assert not found(classifiers(1), [SECOND], [SECOND])


def test_several_models_are_held_to_each_other_whatever_the_seed():
    oracle = classifiers(2)
    assert not oracle.needs_seeds
    assert found(oracle, [FIRST, FIRST], [FIRST, SECOND])
    assert not found(oracle, [FIRST, FIRST], [SECOND, SECOND])


def test_only_the_target_may_be_the_one_that_moves():
    oracle = classifiers(2, target=0)
    assert oracle.needs_seeds
    assert found(oracle, [FIRST, FIRST], [SECOND, FIRST])
    assert not found(oracle, [FIRST, FIRST], [FIRST, SECOND])


def test_a_change_within_the_margin_for_rounding_is_no_finding_but_still_fails():
    oracle = classifiers(2)
    verdicts = oracle.judge(np.array([[[1e-4, 0], [0, 1e-4]]]))
    assert not verdicts.found[0] and oracle.fails_at_all(verdicts)[0]


@pytest.mark.parametrize(("shift", "is_finding"), [(0.3, False), (0.0, True)])
def test_a_box_is_expected_where_the_pixels_take_it(shift, is_finding):
    def one_box(left):
        proposals = np.zeros((PROPOSALS, COLUMNS))
        proposals[0] = [left, 0.4, left + 0.2, 0.6, 0.9, 1, 0]
        return [proposals.ravel()]

    (oracle,) = build_oracles(TASKS["detection"].stored(OracleSettings(), 0.05, PROPOSALS * COLUMNS, None), 1)
    motion = np.array([[1, 0, shift], [0, 1, 0], [0, 0, 1]])
    assert found(oracle, one_box(0.2), one_box(0.5), motions=lambda: [motion]) == is_finding
