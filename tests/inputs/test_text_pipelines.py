"""scikit-learn pipelines that start from text, as originals and as exports."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import dxonnx

pytestmark = pytest.mark.slow


def test_a_pipeline_is_exported_with_its_accents_and_an_export_without_them_fails():
    skl2onnx = pytest.importorskip("skl2onnx")
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(["envío", "camión", "factura", "débito", "hola", "ayer"], 4)) for _ in range(40)]
    pipeline = make_pipeline(TfidfVectorizer(lowercase=False), LogisticRegression())
    pipeline.fit(texts, ["envío" in text for text in texts])
    Path("lines.txt").write_text("\n".join(texts), "utf-8")
    Path("rows.csv").write_text("\n".join(["id,body", *(f"{n},{text}" for n, text in enumerate(texts))]), "utf-8")
    assert dxonnx.convert(pipeline, "right.onnx", example="lines.txt").checked_on == "example"
    assert dxonnx.convert(pipeline, "random.onnx").grade == "equal"
    types = [("body", StringTensorType([None]))]
    onnx.save(skl2onnx.to_onnx(pipeline, initial_types=types, target_opset=17), "ascii.onnx")
    for seeds in ("lines.txt", "rows.csv"):
        result = dxonnx.diff([pipeline, "right.onnx", "ascii.onnx"], seeds)
        assert [copy.grade for copy in result.copies] == ["equal", "different"]
    run = dxonnx.fuzz(["right.onnx", "ascii.onnx"], "lines.txt", constraints="typos", steps=20, out="run")
    assert run.findings and run.info.totals.searched_seeds and run.form.kind == "text"
    assert dxonnx.replay("run").reproduced == len(run.findings)
