"""What keeps a search's steps short must change neither its scores nor the user's process."""

import gc

import pytest
import torch

import dxonnx
from dxonnx.config import Config
from dxonnx.events import ignore
from dxonnx.memory import sparing_old_objects
from dxonnx.search.setup.torch_set import load_torch_set
from dxonnx.session import Session, Sources
from tests.support import builders


def test_a_batch_is_padded_to_a_compiled_size_until_its_own_has_paid_for_itself(lenets, digits, monkeypatch):
    session = Session.open(Sources(lenets[0], digits[0][:20]), Config(), ignore)
    (model,) = load_torch_set(session, torch.device("cpu"), ignore).models
    x = model.tensor(digits[0][:16].reshape(16, 28, 28, 1))
    whole = model.scores(x, {})
    sizes = []
    run = model.form.run
    monkeypatch.setattr(model.form, "run", lambda x, *rest: sizes.append(len(x)) or run(x, *rest))
    for rows in (6, 6, 6, 6, 6, 5, 3, 1):
        torch.testing.assert_close(model.scores(x[:rows], {}), whole[:rows], atol=1e-4, rtol=0)
    assert sizes == [16, 16, 16, 6, 6, 6, 3, 1]


@pytest.mark.parametrize("users_own", [False, True])
def test_a_search_leaves_objects_frozen_only_if_the_user_froze_some(users_own):
    during = []
    if users_own:
        gc.freeze()
    try:
        dxonnx.fuzz(
            builders.twins(4, 8, 2),
            builders.rows(8, 4),
            steps=4,
            on_event=lambda event: during.append(gc.get_freeze_count()) if "cover" in str(event) else None,
        )
        assert during[-1] > 10_000 and (gc.get_freeze_count() > 10_000) == users_own
    finally:
        gc.unfreeze()


def test_what_python_itself_keeps_frozen_is_not_taken_for_the_users(monkeypatch):
    count = gc.get_freeze_count
    monkeypatch.setattr(gc, "get_freeze_count", lambda: count() or 375)
    with sparing_old_objects():
        pass
    left = count()
    gc.unfreeze()
    assert left < 10_000
