"""The tasks that every contestant is given, and the one judge of what they hand in."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import yaml
from PIL import Image

from benchmarks import common
from benchmarks.quantizing import MEAN, STD
from dxonnx.sample_models.recipe import CONFIGS


@dataclass
class Case:
    """Images are `(seeds, height, width, channels)`, and `linf` bounds them. A table has `constraint` and `obeys`."""

    models: Sequence[Path]
    seeds: np.ndarray
    feeding: Sequence[dict[str, Any]]
    linf: int = 0
    constraint: dict[str, Any] = field(default_factory=dict)
    columns: Sequence[str] | None = None
    bounds: tuple[np.ndarray, np.ndarray, int] | None = None
    """For a table: each cell's lowest and highest value, and the most cells that may change."""

    def config(self) -> dict[str, Any]:
        return {
            "input": {"columns": self.columns},
            "models": {path.name: own for path, own in zip(self.models, self.feeding, strict=True)},
            "constraints": [self.constraint or {"noise": {"linf": self.linf}}],
        }


class Judge:
    """onnxruntime on the files as they are. It shares no code with any contestant."""

    def __init__(self, case: Case) -> None:
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.log_severity_level = 3
        self._case = case
        self._sessions = [onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]) for path in case.models]

    def channels_first(self, place: int) -> bool:
        shape = self._sessions[place].get_inputs()[0].shape
        return len(shape) == 4 and shape[1] in (1, 3)

    def _scores(self, place: int, x: np.ndarray, alone: bool) -> np.ndarray:
        session, own = self._sessions[place], self._case.feeding[place]
        port = session.get_inputs()[0]
        x = (np.float32(x) / np.float32(own.get("divide", 1)) - np.float32(own.get("mean", 0))) / np.float32(
            own.get("std", 1)
        )
        x, size = (
            x.transpose(0, 3, 1, 2) if self.channels_first(place) else x,
            1 if alone or port.shape[0] == 1 else 256,
        )
        return np.concatenate([session.run(None, {port.name: x[at : at + size]})[0] for at in range(0, len(x), size)])

    def verdicts(self, x: np.ndarray, alone: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """On which inputs the models disagree, and the first model's classes."""
        scores, rows = [self._scores(place, x, alone) for place in range(len(self._sessions))], np.arange(len(x))
        differ = np.zeros(len(x), bool)
        for a, b in itertools.combinations(scores, 2):
            differ |= (a.max(1) > a[rows, b.argmax(1)]) & (b.max(1) > b[rows, a.argmax(1)])
        return differ, scores[0].argmax(1)

    @cached_property
    def agreed(self) -> np.ndarray:
        return ~self.verdicts(self._case.seeds)[0]

    def real(self, indexes: np.ndarray, x: np.ndarray) -> np.ndarray:
        case, change = self._case, (x.astype(float) - self._case.seeds[indexes]).reshape(len(x), -1)
        if case.bounds is None:
            obeys = (np.abs(change).max(axis=1) <= case.linf) & (x.dtype == np.uint8)
        else:
            low, high, most = case.bounds
            obeys = ((change == 0) | ((x >= low[indexes]) & (x <= high[indexes]) & (x % 1 == 0))).all(axis=1)
            obeys &= np.count_nonzero(change, axis=1) <= most
        return obeys & self.agreed[indexes] & self.verdicts(x)[0]


def _digits(count: int, linf: int, models: Callable[[], list[Path]] = common.lenets) -> Case:
    return Case(
        models(), common.mnist()["x_test"][:count].reshape(-1, 28, 28, 1), [{"divide": 255}] * len(models()), linf
    )


def _cifar() -> Case:
    models = [common.data() / f"third_party/cifar10/resnet_{size}.onnx" for size in ("2b", "4b")]
    images = np.load(common.data() / "cifar10/test3000.npz")["x"][:1000]
    return Case(models, images, [{"divide": 255, "mean": MEAN, "std": STD}] * 2, 2)


def _imagenet() -> Case:
    folder = common.built("imagenet")
    given = yaml.safe_load((folder / "config.yaml").read_text())["models"]
    models = [folder / f"{stem}.onnx" for stem in common.IMAGENET]
    images = []
    for path in sorted((common.data() / "imagenet").iterdir())[:30]:
        image = Image.open(path).convert("RGB")
        side = min(image.size) * 224 / 256
        left, top = (image.width - side) / 2, (image.height - side) / 2
        images.append(image.resize((224, 224), Image.Resampling.BILINEAR, (left, top, left + side, top + side)))
    feeding = [{key: given[path.name][key] for key in ("divide", "mean", "std")} for path in models]
    return Case(models, np.stack(images), feeding, 1)


def _pdf() -> Case:
    constraint = common.pdf_rules()
    rules = constraint["features"]["rules"]
    rows = np.loadtxt(common.data() / "pdf/test.csv.gz", delimiter=",", skiprows=1, max_rows=500)[:, :-1]
    down, up = (
        np.array([5 * (rule["may"] in ways) for rule in rules]) for ways in (["change"], ["change", "increase"])
    )
    low, high = (np.array([rule[key] for rule in rules]) for key in ("min", "max"))
    bounds = np.maximum(rows - down, np.minimum(low, rows)), np.minimum(rows + up, np.maximum(high, rows)), len(rules)
    models = [common.data() / f"pdf/pdf_c{number}.onnx" for number in (1, 2, 3)]
    return Case(models, rows, [{}] * 3, 0, constraint, [rule["match"] for rule in rules], bounds)


def _android() -> Case:
    header, *lines = (line.split(",")[:-1] for line in common.distinct_apps().read_text().splitlines())
    rows, manifest = np.array(lines, float), np.array([not (name[0] == "L" and "/" in name) for name in header])
    models = [common.data() / f"android/app_c{number}.onnx" for number in (1, 2, 3)]
    (constraint,) = yaml.safe_load((CONFIGS / "android.yaml").read_text())["constraints"]
    return Case(models, rows, [{}] * 3, 0, constraint, header, (rows, np.maximum(rows, manifest), 5))


CASES: dict[str, Callable[[], Case]] = {
    "lenets-16": partial(_digits, 500, 16),
    "lenets-26": partial(_digits, 500, 26),
    "lenets-2000": partial(_digits, 2000, 26),
    "int8": partial(_digits, 500, 26, lambda: [common.lenets()[2], common.data() / "mnist/lenet5_int8.onnx"]),
    "cifar10": _cifar,
    "pdf": _pdf,
    "android": _android,
    "imagenet": _imagenet,
}
