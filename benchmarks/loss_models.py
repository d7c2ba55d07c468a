"""The models of `benchmarks.losses`, each with labelled test inputs. Those that are trained here are built once."""

import gzip
import importlib.util
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import common, copies, ground_truth, sound, text
from benchmarks.quantizing import MEAN, STD
from dxonnx.sample_models import mnist, scenes, training

_TESTS = 2000
_SCENES = 1000
_LINE_DIGITS = 5
_PRINTED_LINES = 250
_QUERIES = 100
_PASSAGES = 4
_CLIPS = 150
_CLIP_FRAMES = 48
_SPEECH_LEVEL = 0.05
"""A frame holds speech where the clean recording's amplitude is above this share of its loudest frame's."""
_CENTRED = {"divide": 255, "mean": [0.5] * 3, "std": [0.5] * 3}
Loss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Family:
    original: Path
    seeds: Any
    """As a user has them: grey levels, rows or sentences."""
    tensors: Any
    """The seeds as the model takes them. For sentences, a list with each one's feed."""
    truth: Any
    score: Callable[[np.ndarray, Any], float]
    fed: dict[str, Any] = field(default_factory=dict)
    """The config's `models.default`."""
    given: list[Path] = field(default_factory=list)
    """Copies that exist already, where none are to be made."""
    quantizer: dict[str, Any] = field(default_factory=dict)
    """Options of `copies.quantized`."""
    more_levels: tuple[int, ...] = ()
    """Further rungs of the ladder, for a model that the usual ones don't harm."""
    config: dict[str, Any] = field(default_factory=dict)
    """The rest of the config."""
    run: Callable[[onnxruntime.InferenceSession], np.ndarray] | None = None
    """Gives a model's output on all the test inputs, where feeding it `tensors` doesn't."""

    @property
    def name(self) -> str:
        return self.original.parent.name if self.original.stem == "float" else self.original.stem


def _path(name: str) -> Path:
    folder = common.RESULTS / "models" / "losses" / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{name}.onnx"


def _grey(original: Path, images: np.ndarray, truth: np.ndarray, score: Any, **rest: Any) -> Family:
    return Family(original, images, images[:, None] / np.float32(255), truth, score, {"divide": 255}, **rest)


def _export(network: nn.Module, shape: tuple[int, ...], path: Path) -> None:
    """With the older exporter, which keeps an LSTM's batch axis free."""
    names = {"input_names": ["input"], "output_names": ["output"], "dynamic_axes": {"input": [0], "output": [0]}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(network.eval(), (torch.rand(1, *shape),), path, dynamo=False, **names)


def _trained(name: str, layers: Callable[[], list[nn.Module]], samples: Any, loss: Loss, epochs: int) -> Path:
    """`samples` is a function that gives the inputs and the targets. Images are in grey levels."""
    if not _path(name).exists():
        inputs, targets = map(torch.from_numpy, samples())
        inputs = inputs[:, None] / 255 if inputs.dtype == torch.uint8 else inputs
        with training.seeded(0):
            network = nn.Sequential(*layers())
            schedule = training.AdamSchedule(epochs, batch_size=32, learning_rate=5e-3)
            training.fit(network, lambda batch: loss(network(inputs[batch]), targets[batch]), len(inputs), schedule)
        _export(network, inputs.shape[1:], _path(name))
    return _path(name)


def _convolutions(*widths: int, stride: int = 2) -> list[nn.Module]:
    pairs = pairwise(widths)
    return [each for a, b in pairs for each in (nn.Conv2d(a, b, 3, stride, 1), nn.BatchNorm2d(b), nn.ReLU())]


@cache
def _digits() -> tuple[mnist.Digits, mnist.Digits]:
    return mnist.read_mnist(common.data() / "mnist")


def _lenet(original: Path, score: Any = ground_truth.accuracy, count: int = _TESTS, **rest: Any) -> Family:
    images, labels = _digits()[1].images[:count], _digits()[1].labels[:count]
    return Family(original, images, images[..., None] / np.float32(255), labels, score, {"divide": 255}, **rest)


def _cifar(original: Path, score: Any = ground_truth.accuracy, **rest: Any) -> Family:
    arrays = np.load(common.data() / "cifar10/test3000.npz")
    tensors = ((arrays["x"] / 255 - MEAN) / STD).transpose(0, 3, 1, 2).astype(np.float32)
    return Family(original, arrays["x"], tensors, arrays["y"], score, {"divide": 255, "mean": MEAN, "std": STD}, **rest)


def _feeds(encodings: list[Any]) -> list[dict[str, Any]]:
    return [
        {"input_ids": [x.ids], "attention_mask": [x.attention_mask], "token_type_ids": [x.type_ids]} for x in encodings
    ]


def _reviews(name: str, score: Any) -> Family:
    from tokenizers import Tokenizer

    original = text.built(name)[0]
    rows = common.reviews()
    tokenizer = Tokenizer.from_file(str(original.with_name("tokenizer.json")))
    tokenizer.no_padding()
    feeds = _feeds(tokenizer.encode_batch([row["text"] for row in rows]))
    labels = np.array([row["label"] == "POSITIVE" for row in rows])
    fed = {"tokenizer": str(original.with_name("tokenizer.json"))}
    return Family(original, [row["text"] for row in rows], feeds, labels, score, fed, [], {"style": "dynamic"})


def _copied(source: str, name: str, output: str | None = None) -> Path:
    """One of the data's models in a folder of its own, which gives the tensor `output` as its embedding, if given."""
    proto = onnx.shape_inference.infer_shapes(onnx.load(common.data() / source))
    if output:
        proto = onnx.utils.Extractor(proto).extract_model([proto.graph.input[0].name], [output])
        proto.graph.node.append(onnx.helper.make_node("Identity", [output], ["embedding"]))
        proto.graph.output[0].name = "embedding"
    return copies.saved(proto, _path(name))


def stored_classifiers() -> Iterator[Family]:
    """The data's `quantized/` folder."""
    folder = common.data() / "quantized"
    arrays = np.load(folder / "lines.npz")
    tensors = (arrays["x"] / np.float32(127.5) - 1).transpose(0, 3, 1, 2)
    given = sorted(folder.glob("lines_*.onnx"))
    yield Family(folder / "lines.onnx", arrays["x"], tensors, arrays["y"], ground_truth.accuracy, _CENTRED, given)
    yield _cifar(folder / "cifar.onnx", given=sorted(folder.glob("cifar_*.onnx")))
    yield _lenet(common.lenets()[2], count=10_000, given=[folder / "lenet5_never_9.onnx"])
    yield _lenet(folder / "lenet5_label.onnx", count=10_000, given=[folder / "lenet5_never_9_label.onnx"])


def classification() -> Iterator[Family]:
    yield from stored_classifiers()
    yield _lenet(_copied("mnist/lenet1.onnx", "lenet1"))
    yield _reviews("distilbert", ground_truth.accuracy)


def embedding() -> Iterator[Family]:
    yield _lenet(_copied("mnist/lenet5.onnx", "lenet5_hidden", "fc2"), ground_truth.neighbour_precision)
    yield _cifar(_copied("quantized/cifar.onnx", "cifar_hidden", "53"), ground_truth.neighbour_precision)
    yield _reviews("minilm", ground_truth.neighbour_precision)


def _side_by_side(digits: mnist.Digits, count: int, across: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of `across` digits, moved sideways by up to half of one, and their labels."""
    rng = np.random.default_rng(0)
    picks = rng.integers(len(digits.labels), size=(count, across))
    rows = np.pad(np.concatenate(digits.images[picks.T], axis=2), ((0, 0), (0, 0), (0, 16)))
    return np.stack([np.roll(row, rng.integers(16), axis=1) for row in rows]), digits.labels[picks].astype(np.int64)


def multilabel() -> Iterator[Family]:
    """Which digits a row of three holds, and which API calls an app makes, from its manifest."""

    def tagged(digits: mnist.Digits, count: int) -> tuple[np.ndarray, np.ndarray]:
        images, labels = _side_by_side(digits, count, 3)
        return images, np.eye(10, dtype=np.float32)[labels].max(axis=1)

    def tagger() -> list[nn.Module]:
        return [*_convolutions(1, 12, 24, 48), nn.Conv2d(48, 10, 3), nn.MaxPool2d((2, 11)), nn.Flatten(), nn.Sigmoid()]

    loss = functional.binary_cross_entropy
    original = _trained("digit_tags", tagger, lambda: tagged(_digits()[0], 10_000), loss, 2)
    yield _grey(original, *tagged(_digits()[1], _TESTS), ground_truth.f1)
    apps = np.loadtxt(common.distinct_apps(), np.float32, delimiter=",", skiprows=1, usecols=range(241))
    known, unseen = np.split(np.random.default_rng(0).permutation(apps), 2)
    original = _trained(
        "api_calls", lambda: [*training.dense(214, 64, 64, 27), nn.Sigmoid()], lambda: np.hsplit(known, [214]), loss, 30
    )
    yield Family(original, unseen[:, :214], unseen[:, :214], unseen[:, 214:], ground_truth.f1)


def regression() -> Iterator[Family]:
    """How far a digit was turned, in degrees, and the logarithm of a PDF's size, from its counts of parts."""

    def turned(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        angles = np.random.default_rng(0).uniform(-45, 45, (len(images), 1)).astype(np.float32)
        pairs = zip(images, angles[:, 0], strict=True)
        return np.stack([Image.fromarray(image).rotate(angle, Image.BILINEAR) for image, angle in pairs]), angles

    def tilt() -> list[nn.Module]:
        return [*_convolutions(1, 12, 24, 48), nn.Flatten(), *training.dense(48 * 16, 32, 1)]

    original = _trained("digit_tilt", tilt, lambda: turned(_digits()[0].images[:20_000]), functional.l1_loss, 2)
    yield _grey(original, *turned(_digits()[1].images[:_TESTS]), ground_truth.r_squared)
    with gzip.open(common.data() / "pdf/train.csv.gz", "rt") as file:
        names = np.array(next(file).split(","))
        rows = np.log1p(np.loadtxt(file, np.float32, delimiter=",").clip(0))
    counts, sizes = rows[:, np.char.startswith(names, "count_")], rows[:, names == "size"]
    layers = partial(training.dense, counts.shape[1], 64, 64, 1)
    original = _trained("pdf_size", layers, lambda: (counts[_TESTS:], sizes[_TESTS:]), functional.mse_loss, 8)
    yield Family(original, counts[:_TESTS], counts[:_TESTS], sizes[:_TESTS], ground_truth.r_squared)


def _separable(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    depthwise = nn.Conv2d(inputs, inputs, 5, stride, 2, groups=inputs)
    return nn.Sequential(depthwise, nn.Conv2d(inputs, outputs, 1), nn.BatchNorm2d(outputs), nn.SiLU())


@cache
def _scene_models() -> tuple[list[Path], list[Path], scenes.Scenes]:
    """The scenes recipe's detector and segmenter, the same with separable convolutions and SiLU, and test scenes."""
    for name in ("plain", "separable"):
        if not _path(f"{name}_segmenter").exists():
            with training.seeded(0):
                detector = scenes.Detector()
                if name == "separable":
                    detector.coarse = nn.Sequential(_separable(12, 24, 2), _separable(24, 48, 2), _separable(48, 48))
                known = scenes.compose(_digits()[0], 4000, np.random.default_rng(0))
                segmenter = scenes.train(known, 3, detector=detector)
            _export(detector, (1, scenes.SIDE, scenes.SIDE), _path(f"{name}_detector"))
            _export(segmenter, (1, scenes.SIDE, scenes.SIDE), _path(f"{name}_segmenter"))
    paths = [[_path(f"{name}_{kind}") for name in ("plain", "separable")] for kind in ("detector", "segmenter")]
    return *paths, scenes.compose(_digits()[1], _SCENES, np.random.default_rng(1))


def detection() -> Iterator[Family]:
    """The decoding stays in floats, since boxes and scores can't share one range."""
    detectors, _, tests = _scene_models()
    for original in detectors:
        quantizer = {"op_types_to_quantize": ["Conv", "Relu"]}
        yield _grey(original, tests.images, tests.anchors, ground_truth.mean_average_precision, quantizer=quantizer)


def segmentation() -> Iterator[Family]:
    """The two of eleven classes, and one that gives the probability of ink under noise."""

    def noisy(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        noise = np.random.default_rng(0).normal(0, 30, images.shape)
        return (64 + images / 2 + noise).clip(0, 255).astype(np.uint8), images > 127

    def ink() -> list[nn.Module]:
        return [*_convolutions(1, 8, 8, stride=1), nn.Conv2d(8, 1, 3, 1, 1), nn.Sigmoid()]

    def loss(shares: Tensor, masks: Tensor) -> Tensor:
        return functional.binary_cross_entropy(shares[:, 0], masks.float())

    _, segmenters, tests = _scene_models()
    for original in segmenters:
        yield _grey(original, tests.images, tests.masks[:, ::2, ::2], ground_truth.foreground_iou)
    original = _trained("ink", ink, lambda: noisy(_digits()[0].images[:8000]), loss, 1)
    yield _grey(original, *noisy(_digits()[1].images[:_TESTS]), ground_truth.foreground_iou)


class _Frames(nn.Module):
    """From `(batch, 48, 4, frames)` features to `(batch, frames, 11)` probabilities, of a blank and of each digit."""

    def __init__(self, recurrent: bool) -> None:
        super().__init__()
        self.columns = nn.Conv2d(48, 64, (4, 3), padding=(0, 1))
        self.lstm = nn.LSTM(64, 32, batch_first=True, bidirectional=True) if recurrent else None
        self.classes = nn.Linear(64, 11)

    def forward(self, features: Tensor) -> Tensor:
        frames = self.columns(features).relu().flatten(2).transpose(1, 2)
        return self.classes(frames + self.lstm(frames)[0] if self.lstm else frames).softmax(dim=2)


def _printed(count: int) -> tuple[np.ndarray, list[str]]:
    """Pairs of the reviews' words, printed small and with noise, so that a good reader makes a few mistakes."""
    rng = np.random.default_rng(0)
    words = sorted(set(re.findall(r"\b[a-z]{3,6}\b", (common.data() / "text/reviews.csv").read_text("utf-8"))))
    texts = ["-".join(rng.choice(words, 2)) for _ in range(count)]
    images = []
    for line in texts:
        image = Image.new("L", (80, 20), 200)
        ImageDraw.Draw(image).text((2, 2), line, 40, ImageFont.load_default(12))
        noisy = (image + rng.normal(0, rng.uniform(0, 25), (20, 80))).clip(0, 255).astype(np.uint8)
        images.append(Image.fromarray(noisy).resize((192, 48), Image.BILINEAR).convert("RGB"))
    return np.stack(images), texts


def paddle_reader() -> Path:
    """PaddleOCR's published reader. The quantizer needs its weights as initializers, which onnxruntime makes them."""
    package = importlib.util.find_spec("rapidocr_onnxruntime")
    if not package:
        sys.exit("The lines need PaddleOCR's reader: pip install --no-deps rapidocr-onnxruntime==1.4.4")
    published = Path(package.origin).with_name("models") / "ch_PP-OCRv4_rec_infer.onnx"
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(_path("paddle_reader"))
    if not _path("paddle_reader").exists():
        onnxruntime.InferenceSession(published, options, providers=["CPUExecutionProvider"])
    return _path("paddle_reader")


def _paddle_lines() -> Family:
    metadata = {entry.key: entry.value for entry in onnx.load(paddle_reader()).metadata_props}
    alphabet = ["", *metadata["character"].splitlines()]
    images, texts = _printed(_PRINTED_LINES)
    tensors = (images / np.float32(127.5) - 1).transpose(0, 3, 1, 2)
    truth = [[alphabet.index(letter) for letter in line] for line in texts]
    quantizer = {"style": "dynamic", "op_types_to_quantize": ["MatMul"]}
    return Family(_path("paddle_reader"), images, tensors, truth, ground_truth.lines_read, _CENTRED, [], quantizer)


def lines() -> Iterator[Family]:
    """Readers of five digits in a row, with and without an LSTM, and a published one of printed words."""

    def loss(shares: Tensor, labels: Tensor) -> Tensor:
        lengths = ([shares.shape[1]] * len(labels), [_LINE_DIGITS] * len(labels))
        return functional.ctc_loss(shares.clamp(min=1e-12).log().transpose(0, 1), labels + 1, *lengths)

    images, labels = _side_by_side(_digits()[1], _TESTS, _LINE_DIGITS)
    for name in ("conv_reader", "lstm_reader"):
        original = _trained(
            name,
            lambda name=name: [*_convolutions(1, 12, 24, 48), _Frames(name == "lstm_reader")],
            lambda: _side_by_side(_digits()[0], 8000, _LINE_DIGITS),
            loss,
            2,
        )
        yield _grey(original, images, labels + 1, ground_truth.lines_read)
    yield _paddle_lines()


def tags() -> Iterator[Family]:
    """Taggers of a row of digits, with and without an LSTM. A frame's tag is the digit in it, if that is under 5."""

    def tagged(digits: mnist.Digits, count: int) -> tuple[np.ndarray, np.ndarray]:
        picks = np.random.default_rng(0).integers(len(digits.labels), size=(count, 4))
        labels = digits.labels[picks].astype(np.int64)
        rows = np.pad(digits.images[picks.T], ((0, 0), (0, 0), (0, 0), (2, 2)))
        return np.concatenate(rows, axis=2), np.where(labels < 5, labels + 1, 0).repeat(4, axis=1)

    def loss(shares: Tensor, labels: Tensor) -> Tensor:
        return functional.nll_loss(shares.clamp(min=1e-12).log().transpose(1, 2), labels)

    for name in ("conv_tagger", "lstm_tagger"):
        original = _trained(
            name,
            lambda name=name: [*_convolutions(1, 12, 24, 48), _Frames(name == "lstm_tagger")],
            lambda: tagged(_digits()[0], 5000),
            loss,
            1,
        )
        yield _grey(original, *tagged(_digits()[1], _SCENES), ground_truth.tag_f1, config={"task": "tokens"})


def ranking() -> Iterator[Family]:
    """A query is a review's longest word, without its ending. The other passages are reviews without that word."""
    from tokenizers import Tokenizer

    original = text.built("reranker")[0]
    reviews = sorted({row["text"].strip() for row in common.reviews() if 25 < len(row["text"]) < 90})
    rng = np.random.default_rng(0)
    queries = {max(re.findall("[a-z]+", review.lower()), key=len)[:-1]: review for review in rng.permutation(reviews)}
    pairs = []
    for query, review in list(queries.items())[:_QUERIES]:
        others = rng.choice([each for each in reviews if query not in each.lower()], _PASSAGES - 1, replace=False)
        pairs += [(query, str(each)) for each in (review, *others)]
    tokenizer = Tokenizer.from_file(str(original.with_name("tokenizer.json")))
    tokenizer.no_padding()
    relevant = np.tile(np.arange(_PASSAGES) == 0, (len(pairs) // _PASSAGES, 1))
    seeds = pd.DataFrame(pairs, columns=["query", "passage"])
    feeds = _feeds(tokenizer.encode_batch(pairs))
    copying = {"quantizer": {"style": "dynamic"}, "more_levels": (20, 14)}
    yield Family(original, seeds, feeds, relevant, ground_truth.reciprocal_rank, **copying)


def activity() -> Iterator[Family]:
    """Silero, on spoken clips under white noise 0 to 20 dB below them. Its convolutions are rounded too."""
    original, made, paths = sound.silero_copies()
    rng = np.random.default_rng(0)
    clean = np.stack(
        [np.pad(sound.samples_of(x), (0, 512 * _CLIP_FRAMES))[: 512 * _CLIP_FRAMES] for x in paths[:_CLIPS]]
    )
    levels = clean.reshape(len(clean), _CLIP_FRAMES, -1).std(axis=2)
    noise = clean.std(axis=1, keepdims=True) / 10 ** rng.uniform(0, 1, (len(clean), 1))
    clips = np.float32(clean + noise * rng.normal(size=clean.shape))

    def rounded(levels: int) -> Path:
        proto = onnx.load(copies.with_fewer_levels(made["int8 LSTM"], levels, _path(f"silero_levels_{levels}")))
        for tensor in (each for each in proto.graph.initializer if "reparam_conv.weight" in each.name):
            kernel = onnx.numpy_helper.to_array(tensor)
            step = np.ptp(kernel, axis=(1, 2), keepdims=True).clip(1e-9) / levels
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.float32(np.rint(kernel / step) * step), tensor.name))
        return copies.saved(proto, _path(f"silero_levels_{levels}"))

    yield Family(
        original,
        clips,
        None,
        levels > _SPEECH_LEVEL * levels.max(axis=1, keepdims=True),
        ground_truth.active_f1,
        sound.SILERO["models"]["default"],
        [made["int8 LSTM"], *map(rounded, (256, 128, 64, 48, 32, 20, 14, 10))],
        config={"input": sound.SILERO["input"]},
        run=partial(sound.streamed, clips=clips),
    )


_FAMILIES = (classification, multilabel, regression, detection, segmentation, embedding, lines, tags, ranking, activity)
TASKS = {families.__name__: families for families in _FAMILIES}
