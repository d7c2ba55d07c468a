"""Trying input scales costs whole passes through the models, so none is tried twice."""

from collections import Counter

import dxonnx
from dxonnx.models.model import Model


def test_a_scale_that_is_not_chosen_is_tried_once(lenets, digits, monkeypatch):
    tried = Counter()
    raw = Model.raw

    def counting(model, inputs, *arguments, **options):
        tried[model.name, model.settings.divide, model.settings.mean] += len(inputs) == 20
        return raw(model, inputs, *arguments, **options)

    monkeypatch.setattr(Model, "raw", counting)
    run = dxonnx.fuzz(lenets[:2], digits[0][:20], constraints="noise", steps=1, shrink=False, jobs=1)
    assert all(model.guessed for model in run.info.models)
    assert [count for (_, divide, mean), count in tried.items() if (divide, mean) != (255, None)] == [1] * 6
