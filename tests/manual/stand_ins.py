"""Small files that stand in for those that the manual names: the reader's own models and data."""

import contextlib
import json
import os
import re
import shutil
from pathlib import Path

import joblib
import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from onnxruntime import quantization
from PIL import Image
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import copies
from dxonnx.sample_models import demo_backdoor, demo_models, demo_seeds, recipe
from tests.support import ROOT, builders, decoders, free_sizes, sound_models, text_models, vision_models
from tests.support.builders import node, port

#: By a file's name: the function that writes it into the current folder.
MAKERS = {}


def makes(*names):
    def register(function):
        MAKERS.update(dict.fromkeys(names, function))
        return function

    return register


class StandIns:
    """Runs each maker at most once, when a page first names one of its files."""

    def __init__(self, cache):
        self._cache = cache

    def provide(self, words, folder):
        # `a=new.onnx`, `m.onnx@openvino`, `net.py:build` and `bert/float.onnx` all start from a name.
        for name in {piece.split("/")[0] for word in words for piece in re.split("[=@:]", word)}:
            maker = MAKERS.get(name)
            if maker and not (folder / name).exists():
                source = self._made_by(maker) / name
                (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / name)

    def _made_by(self, maker):
        made = self._cache / maker.__name__
        if not made.exists():
            partial = self._cache / f"{maker.__name__}.partial"
            partial.mkdir(exist_ok=True)
            with contextlib.chdir(partial):
                maker()
            partial.rename(made)
        return made


def _real_data():
    folder = os.environ.get("DXONNX_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the real data: set DXONNX_DATA to its folder")
    return Path(folder)


def _digits():
    paths = sorted(demo_seeds().glob("*/*.png"))
    return np.stack([np.asarray(Image.open(path)) for path in paths]), np.uint8([path.parent.name for path in paths])


def _quantize(source, target, tensors, **options):
    name = onnx.load(source).graph.input[0].name
    feeds = iter([{name: np.float32(tensors)}])

    class Calibration(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    quantization.quantize_static(source, target, Calibration(), **options)


@makes("vad.onnx", "vad_int8.onnx", "clips")
def streams():
    sound_models.clips(count=4, stretch=8)
    for name in ("vad", "vad_int8"):
        sound_models.detector(f"{name}.onnx", bias=-4.0)


@makes("a.onnx", "b.onnx", "c.onnx", "vendor.onnx", "float.onnx", "old.onnx", "new.onnx", "m.onnx", "model.onnx")
def lenets():
    for name, source in zip("abc", demo_models(), strict=True):
        shutil.copy(source, f"{name}.onnx")
    for name in ("vendor", "float", "old", "new", "m", "model"):
        shutil.copy("c.onnx", f"{name}.onnx")


@makes("v1.onnx", "v2.onnx")
def backdoored_version():
    shutil.copy(demo_models()[0], "v1.onnx")
    shutil.copy(demo_backdoor(), "v2.onnx")


@makes("int8.onnx", "bad_int8.onnx", "fp16.onnx", "models")
def copies_of_lenet5():
    original, tensors = demo_models()[2], _digits()[0][:, None] / 255
    _quantize(original, "int8.onnx", tensors)
    _quantize(builders.coarsened(original, 2, levels=1, path="coarse.onnx"), "bad_int8.onnx", tensors)
    copies.halved(original, "fp16.onnx")
    Path("models").mkdir()
    shutil.copy(original, "models/float.onnx")
    shutil.copy("int8.onnx", "models")


@makes("seeds", "train", "samples", "mnist.npz")
def digits():
    for name in ("seeds", "train"):
        shutil.copytree(demo_seeds(), name, ignore=shutil.ignore_patterns("[2-9].png"))
    shutil.copytree(demo_seeds(), "samples")
    images, labels = _digits()
    np.savez(
        "mnist.npz",
        x_train=images[10:].repeat(5, 0),
        y_train=labels[10:].repeat(5),
        x_test=images[:10],
        y_test=labels[:10],
    )


@makes("vit")
def hugging_face_folder():
    Path("vit/onnx").mkdir(parents=True)
    shutil.copy(demo_models()[0], "vit/onnx/model.onnx")
    Path("vit/config.json").write_text(json.dumps({"id2label": {digit: str(digit) for digit in range(10)}}))
    Path("vit/preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5], "image_std": [0.5]}))


@makes("sample_models")
def the_clones_demo():
    shutil.copytree(demo_seeds().parent, "sample_models/demo")


@makes("bert", "embedder", "sentences.txt")
def texts():
    sentences = [f"{first}, {second}" for first in text_models.TEXTS for second in [*text_models.TEXTS, "so", "no"]]
    Path("sentences.txt").write_text("\n".join(sentences), "utf-8")
    for folder, output, width in (("bert", "logits", 2), ("embedder", "last_hidden_state", 16)):
        text_models.tokenizer(f"{folder}/tokenizer.json")
        original = text_models.reader(f"{folder}/float.onnx", text_models.table(width), output)
        copies.halved(original, f"{folder}/int8.onnx")


@makes("tagger", "reranker", "pairs.csv")
def words():
    rows = [f'game {number},"{text}"' for number in range(12) for text in text_models.TEXTS[:3]]
    Path("pairs.csv").write_text("\n".join(["query,passage", *rows]), "utf-8")
    for folder, output, width in (("tagger", "tags", 3), ("reranker", "logits", 1)):
        text_models.tokenizer(f"{folder}/tokenizer.json")
        original = text_models.reader(f"{folder}/float.onnx", text_models.table(width), output, segment=0.0)
        copies.halved(original, f"{folder}/int8.onnx")


@makes("detector.onnx", "detector_int8.onnx", "segmenter.onnx", "segmenter_int8.onnx", "frames")
def detectors_and_segmenters():
    scenes = vision_models.scenes(100)
    for place, scene in enumerate(scenes):
        recipe.save_png(scene, Path(f"frames/{place}.png"))
    copies.halved(vision_models.detector("v8", path="detector.onnx"), "detector_int8.onnx")
    copies.halved(vision_models.segmenter(path="segmenter.onnx"), "segmenter_int8.onnx")


@makes("any_size.onnx", "any_size_copy.onnx", "pages")
def any_sizes():
    for name in ("any_size.onnx", "any_size_copy.onnx"):
        free_sizes.model(name, free_sizes.HALVED)
    free_sizes.folder(name="pages")


def _of_pictures(path, side, outputs, jitter):
    """A dense layer on the means of 16 squares. Those of one shape are near twins."""
    ((matrix, bias),) = builders.random_layers(48, outputs, jitter=jitter)
    nodes = [
        node("AveragePool", ["x"], ["means"], kernel_shape=[side // 4] * 2, strides=[side // 4] * 2),
        node("Flatten", ["means"], ["row"]),
        node("Gemm", ["row", "w", "b"], ["logits" if outputs > 1 else "angle"]),
    ]
    output = port(nodes[-1].output[0], ["N", outputs])
    weights = {"w": np.float32(matrix), "b": np.float32(bias)}
    return builders.model(nodes, [port("x", ["N", 3, side, side])], [output], weights, path=path)


def _pictures(folder, side, count):
    for place, blotches in enumerate(np.random.default_rng(0).integers(0, 256, (count, 4, 4, 3), np.uint8)):
        recipe.save_png(np.asarray(Image.fromarray(blotches).resize((side, side))), Path(folder, f"{place}.png"))


@makes("photos", "resnet18.onnx", "resnet18_int8.onnx", "imagenet.yaml", "imagenet")
def imagenet():
    _pictures("photos", 256, 3)
    for path, jitter in {"resnet18": 0, "resnet18_int8": 0.01, "imagenet/resnet18": 0, "imagenet/vit": 0.1}.items():
        _of_pictures(f"{path}.onnx", 224, 1000, jitter)
    for path in ("imagenet.yaml", "imagenet/config.yaml"):
        shutil.copy(recipe.CONFIGS / "imagenet.yaml", path)


@makes("dave")
def driving():
    _pictures("dave/seeds", 100, 4)
    for place, name in enumerate(("orig", "norminit", "dropout")):
        _of_pictures(f"dave/dave_{name}.onnx", 100, 1, 0.1 * place)
    shutil.copy(recipe.CONFIGS / "driving.yaml", "dave/config.yaml")


@makes("lr.onnx", "rf.onnx", "xgb.onnx", "lgb.onnx", "test.csv")
def credit():
    shutil.copytree(_real_data() / "credit", ".", dirs_exist_ok=True, copy_function=shutil.copyfile)


@makes("rf.joblib")
def scaled_forest():
    rows = pd.read_csv(_real_data() / "credit/train.csv")
    labels = rows.pop("risk")
    scaler = make_column_transformer((StandardScaler(), list(rows.select_dtypes("number"))), remainder=OneHotEncoder())
    joblib.dump(make_pipeline(scaler, RandomForestClassifier(20, random_state=0)).fit(rows, labels), "rf.joblib")


@makes("mimicus", "TUANDROMD.csv")
def malware():
    Path("mimicus/data").mkdir(parents=True)
    for part, rows in (("train", 1000), ("test", 20)):
        pd.read_csv(_real_data() / f"pdf/{part}.csv.gz", nrows=rows).to_csv(f"mimicus/data/{part}.csv", index=False)
    shutil.copyfile(_real_data() / "android/TUANDROMD.csv", "TUANDROMD.csv")


def _rows():
    rows = pd.DataFrame(np.random.default_rng(0).integers(0, 50, (200, 3)) / 2, columns=["age", "amount", "term"])
    return rows, np.int64(rows.age + rows.amount > 24)


@makes("rows.csv", "m.joblib", "pipeline.joblib", "pipeline.onnx")
def scikit_learn():
    rows, labels = _rows()
    rows.to_csv("rows.csv", index=False)
    fitted = LogisticRegression().fit(rows, labels)
    for name in ("m", "pipeline"):
        joblib.dump(fitted, f"{name}.joblib")
    builders.saved(to_onnx(fitted, np.float32(rows[:1])), "pipeline.onnx")


@makes("towns.csv")
def polish_table():
    _rows()[0].assign(id=[f"Łódź {row}" for row in range(200)]).to_csv("towns.csv", index=False, encoding="cp1250")


@makes("m.json", "m.txt")
def boosters():
    pytest.importorskip("onnxmltools")
    pytest.importorskip("xgboost").XGBClassifier(n_estimators=4).fit(*_rows()).save_model("m.json")
    pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=4, verbose=-1).fit(*_rows()).booster_.save_model(
        "m.txt"
    )


NET = """
import torch


def build():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10))
"""


@makes("net.py", "net.onnx", "w.pt", "m.pt2")
def pytorch():
    Path("net.py").write_text(NET)
    names = {}
    with torch.random.fork_rng():
        exec(NET, names)
        network = names["build"]()
    torch.save(network.state_dict(), "w.pt")
    batch = ({0: torch.export.Dim("n")},)
    torch.export.save(torch.export.export(network, (torch.zeros(2, 1, 28, 28),), dynamic_shapes=batch), "m.pt2")
    nodes = [node("Flatten", ["x"], ["row"]), node("Gemm", ["row", "1.weight", "1.bias"], ["logits"], transB=1)]
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    builders.model(nodes, [port("x", ["N", 1, 28, 28])], [port("logits", ["N", 10])], weights, path="net.onnx")


@makes("smollm", "paragraphs.txt")
def generators():
    Path("paragraphs.txt").write_text("\n".join(decoders.texts(8, 100)))
    decoders.tokenizer("smollm/tokenizer.json")
    decoders.decoder("smollm/fp32/model.onnx", "genai")
    decoders.decoder("smollm/int4/model.onnx", "genai", own_weights=decoders.weights(jitter=0.3), cache_type="float16")


@makes("controller.onnx", "property.vnnlib")
def verified_controller():
    builders.dense(*builders.random_layers(2, 8, 2), path="controller.onnx")
    page = (ROOT / "docs/verify.md").read_text()
    Path("property.vnnlib").write_text(page.split("```plaintext")[1].split("```")[0])
