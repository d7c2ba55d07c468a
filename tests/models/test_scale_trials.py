"""Trying input scales costs whole passes through the models, so none is tried twice or for nothing."""

from collections import Counter

import pytest

import dxonnx
from dxonnx.models.model import Model

QUICK = {"constraints": "noise", "steps": 1, "shrink": False, "jobs": 1}


@pytest.fixture
def tried(monkeypatch):
    """By model, scale and number of inputs, how often the raw outputs were asked for."""
    tried = Counter()
    raw = Model.raw

    def counting(model, inputs, *arguments, **options):
        tried[model.name, model.settings.divide, model.settings.mean, len(inputs)] += 1
        return raw(model, inputs, *arguments, **options)

    monkeypatch.setattr(Model, "raw", counting)
    return tried


def test_the_sample_is_run_once_at_each_scale(lenets, digits, tried):
    run = dxonnx.fuzz(lenets[:2], digits[0][:20], **QUICK)
    assert all(model.guessed for model in run.info.models)
    assert [count for (*_, rows), count in tried.items() if rows == 20] == [1] * 8


def test_other_scales_are_tried_only_on_the_seeds_that_the_default_gets_wrong(lenets, digits, tried):
    images, labels = digits[0][:40], digits[1][:40].copy()
    labels[:8] = (labels[:8] + 1) % 10
    run = dxonnx.fuzz(lenets[:2], (images, labels), **QUICK)
    assert [(model.preprocessing["divide"], model.guessed) for model in run.info.models] == [(255, False)] * 2
    others = [rows for _, divide, mean, rows in tried if (divide, mean) != (255, None)]
    assert len(others) == 6 and all(8 <= rows < 16 for rows in others)
