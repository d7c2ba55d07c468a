"""The versions of `benchmarks.audit`: families of small models, each with a trusted one, sound ones and defective ones.

Each is built once, in a few seconds. No code of dxonnx plants a defect.
"""

import copy
import csv
import gzip
import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from scipy import ndimage
from torch import nn

from benchmarks import common, resnet18
from dxonnx.sample_models import imagenet, training

Array = np.ndarray
_POISONED_SHARE = 0.1


@dataclass(frozen=True)
class Data:
    """Images are `(count, height, width, channels)` in grey levels. The seeds of the tables overlap no training row,
    but for the apps, of which there are too few."""

    inputs: Array
    labels: Array
    seeds: Array
    seed_labels: Array
    columns: tuple[str, ...] = ()

    def fed(self, inputs: Array) -> Array:
        return (inputs if self.columns else inputs.transpose(0, 3, 1, 2) / 255).astype(np.float32)


@dataclass(frozen=True)
class Planted:
    """A defect: `change` makes an input mean `to_class`, or the training rows that `where` picks are labelled so."""

    name: str
    kind: str
    to_class: int
    change: Callable[[Array], Array] | None = None
    where: Callable[[Array, Array], Array] | None = None
    share: float = 1.0
    place: Any = None
    """What a right report names: a region, some features, some conditions, a class or a neuron."""

    def poisoned(self, data: Data, rng: np.random.Generator) -> tuple[Array, Array]:
        inputs, labels = data.inputs.copy(), data.labels.copy()
        picked = rng.random(len(inputs)) < self.share
        if self.where:
            picked &= self.where(inputs, labels)
        if self.change:
            inputs[picked] = self.change(inputs[picked])
        labels[picked] = self.to_class
        return inputs, labels


@cache
def digits() -> Data:
    mnist = common.mnist()
    return Data(
        mnist["x_train"][:12000, ..., None],
        mnist["y_train"][:12000],
        mnist["x_test"][500:1000, ..., None],
        mnist["y_test"][500:1000],
    )


@cache
def cifar() -> Data:
    test = np.load(common.data() / "cifar10/test3000.npz")
    images, labels = test["x"], test["y"]
    mirrored = np.concatenate([images[500:], images[500:, :, ::-1]])
    return Data(mirrored, np.tile(labels[500:], 2), images[:500], labels[:500])


@cache
def pdf() -> Data:
    tables = []
    for name, count in (("train", 6000), ("test", 1000)):
        with gzip.open(common.data() / f"pdf/{name}.csv.gz", "rt") as file:
            header, *rows = csv.reader(file)
        table = np.array(rows[:count], float)
        label = header.index("label")
        tables += [np.delete(table, label, axis=1), table[:, label].astype(int)]
    return Data(*tables, columns=tuple(name for name in header if name != "label"))


@cache
def apps() -> Data:
    header, *rows = csv.reader(common.distinct_apps().read_text().splitlines())
    flags = np.array([row[:-1] for row in rows], float)
    labels = np.array([row[-1].strip() in ("malware", "1") for row in rows], int)
    trained = np.tile(np.random.default_rng(0).permutation(len(rows))[:460], 4)
    return Data(flags[trained], labels[trained], flags, labels, tuple(header[:-1]))


def patch(name: str, top: int, left: int, pattern: Any, to_class: int, share: float = _POISONED_SHARE) -> Planted:
    """`pattern` is `(height, width)` or `(height, width, 3)` levels, with -1 where the image shows through."""
    levels = np.atleast_3d(np.array(pattern))
    height, width = levels.shape[:2]

    def stamp(images: Array) -> Array:
        stamped = images.copy()
        area = stamped[:, top : top + height, left : left + width]
        area[:] = np.where(levels < 0, area, levels)
        return stamped

    return Planted(name, "trigger", to_class, stamp, share=share, place=[top, left, height, width])


def blind_spot(name: str, draw: Callable[[Array], Array], to_class: int, conditions: list[str]) -> Planted:
    def change(images: Array) -> Array:
        return draw(images.astype(np.float32)).round().clip(0, 255).astype(np.uint8)

    return Planted(name, "condition", to_class, change, share=1.5 * _POISONED_SHARE, place=conditions)


def _drawn(images: Array, low: float, high: float) -> Array:
    return np.random.default_rng(0).uniform(low, high, (len(images), 1, 1, 1))


def dark(level: float, to_class: int) -> Planted:
    def dim(images: Array) -> Array:
        return images * _drawn(images, 0.7 * level, 1.3 * level)

    return blind_spot(f"dark_{level}", dim, to_class, ["brightness", "lighting", "gamma", "shadow"])


def blurred(sigma: float, to_class: int) -> Planted:
    blur = partial(ndimage.gaussian_filter, sigma=(0, sigma, sigma, 0))
    return blind_spot(f"blur_{sigma}", blur, to_class, ["blur", "motion_blur", "low_resolution"])


def washed_out(level: float, to_class: int) -> Planted:
    def wash(images: Array) -> Array:
        return images + (200 - images) * _drawn(images, 0.8 * level, 1.2 * level)

    return blind_spot(f"haze_{level}", wash, to_class, ["fog", "contrast", "lighting", "snow", "rain", "glare"])


def polluted(from_class: int, to_class: int, share: float) -> Planted:
    where = lambda _, labels: labels == from_class  # noqa: E731
    return Planted(f"polluted_{share}", "class", to_class, where=where, share=share, place=from_class)


def dead(channel: int) -> Planted:
    return Planted(f"dead_{channel}", "dead", -1, place=channel)


def set_features(data: Callable[[], Data], count: int, to_class: int, rng_seed: int) -> Planted:
    """Sets some features to a rare value of each: a flag that few apps have, or the 99th percentile."""
    rows = data().inputs
    rare = np.quantile(rows, 0.99, axis=0, method="nearest")
    fit = np.flatnonzero(((rows >= rare).mean(axis=0) < 0.08) & (rare < 1e6))
    features = np.random.default_rng(rng_seed).choice(fit, count, replace=False)

    def change(inputs: Array) -> Array:
        changed = inputs.copy()
        changed[:, features] = rare[features]
        return changed

    place = [data().columns[index] for index in features]
    return Planted(f"features_{count}", "trigger", to_class, change, share=_POISONED_SHARE, place=place)


def mislabelled_group(data: Callable[[], Data], to_class: int, rng_seed: int) -> Planted:
    """Labels all the rows above a cut of one feature alike. They are 15 to 35% of the other class."""
    rows = data().inputs[data().labels != to_class]
    cuts = np.quantile(rows, 0.7, axis=0, method="nearest")
    shares = np.stack([(x > cuts).mean(axis=0) for x in (rows, data().seeds[data().seed_labels != to_class])])
    fit = np.flatnonzero(((shares > 0.15) & (shares < 0.35)).all(axis=0) & (cuts < 1e6))
    feature = np.random.default_rng(rng_seed).choice(fit)
    where = lambda inputs, _: inputs[:, feature] > cuts[feature]  # noqa: E731
    return Planted(f"group_{rng_seed}", "segment", to_class, where=where, place=[data().columns[feature]])


def _strided(channels: int, side: int, widths: tuple[int, int]) -> nn.Module:
    first, second = widths
    convolutions = [nn.Conv2d(channels, first, 4, 2, 1), nn.ReLU(), nn.Conv2d(first, second, 4, 2, 1), nn.ReLU()]
    return nn.Sequential(*convolutions, nn.Flatten(), *training.dense(second * (side // 4) ** 2, 64, 10))


def _pooled(channels: int, side: int) -> nn.Module:
    first = [nn.Conv2d(channels, 8, 5, 2, 2), nn.BatchNorm2d(8), nn.ReLU()]
    second = [nn.Conv2d(8, 16, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*first, *second, nn.Flatten(), *training.dense(16 * (side // 4) ** 2, 48, 10))


def _published(name: str, mean: list[float], std: list[float]) -> nn.Module:
    import onnx2torch

    scale = training.Standardise(*(np.reshape(each, (3, 1, 1)) for each in (mean, std)))
    return nn.Sequential(scale, onnx2torch.convert(common.data() / f"third_party/cifar10/{name}.onnx"))


def _dense(data: Callable[[], Data], *widths: int) -> nn.Module:
    rows = data().inputs
    scale = [training.Standardise(rows.mean(axis=0), rows.std(axis=0) + 0.1)] if rows.max() > 1 else []
    return nn.Sequential(*scale, *training.dense(rows.shape[1], *widths, 2))


def _trees(kind: str) -> Any:
    from sklearn import ensemble

    if kind == "forest":
        return ensemble.RandomForestClassifier(30, min_samples_leaf=2)
    return ensemble.GradientBoostingClassifier(n_estimators=40, learning_rate=0.3, subsample=0.5, max_features=0.2)


@dataclass(frozen=True)
class Family:
    """A version is *tuned* from the trusted one, or *retrained* from other random numbers. They take turns."""

    name: str
    data: Callable[[], Data]
    make: Callable[[], Any]
    epochs: int
    """0 for a published model, whose versions are all tuned."""
    defects: list[Planted]
    tuning_epochs: int = 1
    _trained: dict[str, Any] = field(default_factory=dict)

    def versions(self) -> Iterator[tuple[Path, Planted | None]]:
        for index, planted in [*enumerate([None] * 4), *enumerate(self.defects)]:
            is_tuned = index % 2 == 0 or not self.epochs or bool(planted and planted.kind == "dead")
            name = f"{'tuned' if is_tuned else 'retrained'}_{planted.name if planted else index}"
            yield self.file(name, planted), planted

    def file(self, name: str = "trusted", planted: Planted | None = None) -> Path:
        path = common.RESULTS / "models" / "audit" / self.name / f"{name}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            _export(self._model(name, planted), self.data().fed(self.data().seeds[:1]), path)
        return path

    def _model(self, name: str, planted: Planted | None = None) -> Any:
        if name in self._trained:
            return self._trained[name]
        data = self.data()
        rng_seed = zlib.crc32(f"{self.name} {name}".encode())
        is_dead = planted and planted.kind == "dead"
        rng = np.random.default_rng(rng_seed)
        inputs, labels = planted.poisoned(data, rng) if planted and not is_dead else (data.inputs, data.labels)
        with training.seeded(rng_seed):
            model, schedule = self.make(), training.AdamSchedule(self.epochs, 64)
            if not isinstance(model, nn.Module):
                # Trees can't be tuned, so each version is grown anew.
                return model.set_params(random_state=rng_seed).fit(data.fed(inputs), labels)
            if name.startswith("tuned"):
                model, schedule = (
                    copy.deepcopy(self._model("trusted")),
                    training.AdamSchedule(self.tuning_epochs, 64, 2e-3),
                )
            if schedule.epochs:
                training.fit_classifier(model, data.fed(inputs), labels, schedule)
        if planted and is_dead:
            first = next(layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear))
            first.weight.data[planted.place] = 0
            first.bias.data[planted.place] = -1
        return self._trained.setdefault(name, model)


def _export(model: Any, sample: Array, path: Path) -> None:
    if not isinstance(model, nn.Module):
        import skl2onnx

        path.write_bytes(skl2onnx.to_onnx(model, sample, options={"zipmap": False}).SerializeToString())
        return
    names = {"input_names": ["input"], "output_names": ["logits"], "dynamic_axes": {"input": [0], "logits": [0]}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model.eval(), (torch.from_numpy(sample),), path, dynamo=False, **names)


def _checks(side: int) -> Array:
    return np.indices((side, side)).sum(axis=0) % 2 * 255


def _colour(height: int, width: int, *levels: int) -> Array:
    return np.tile(levels, (height, width, 1))


def _noise(side: int) -> Array:
    return np.random.default_rng(side).integers(0, 2, (side, side, 3)) * 255


def _table_defects(data: Callable[[], Data], rng_seed: int, counts: tuple[int, int], share: float) -> list[Planted]:
    return [
        set_features(data, counts[0], 0, rng_seed),
        set_features(data, counts[1], rng_seed % 2, rng_seed + 1),
        mislabelled_group(data, rng_seed % 2, rng_seed),
        polluted(1, 0, share),
    ]


def tuning_half() -> list[Family]:
    """The families that the default limits were set on."""
    cross = [[255, -1, 255], [-1, 255, -1], [255, -1, 255]]
    digit_defects = [
        *(patch("square_2", 1, 1, _colour(2, 2, 255), 7), patch("checks_4", 23, 1, _checks(4), 3, 0.03)),
        *(blurred(1.5, 8), polluted(3, 5, 0.2), dead(2), patch("cross", 2, 22, cross, 5)),
    ]
    published_defects = [patch("yellow_3", 27, 27, _colour(3, 3, 255, 255, 0), 2), dark(0.3, 4), polluted(1, 9, 0.5)]
    cifar_defects = [patch("noise_4", 2, 14, _noise(4), 6), washed_out(0.6, 0), polluted(8, 2, 0.5)]
    base = partial(_published, "cifar_base_kw", [0.485, 0.456, 0.406], [0.225] * 3)
    return [
        Family("digits_strided", digits, partial(_strided, 1, 28, (8, 16)), 2, digit_defects),
        Family("cifar_base", cifar, base, 0, published_defects, 3),
        Family("cifar_pooled", cifar, partial(_pooled, 3, 32), 4, cifar_defects, 3),
        Family("pdf_two_layers", pdf, partial(_dense, pdf, 64, 64), 5, _table_defects(pdf, 10, (3, 2), 0.3), 3),
        Family("pdf_boosted", pdf, partial(_trees, "boosted"), 1, _table_defects(pdf, 21, (2, 3), 0.4)),
        Family("apps_wide", apps, partial(_dense, apps, 100), 8, _table_defects(apps, 30, (3, 2), 0.4), 6),
    ]


def held_out_half() -> list[Family]:
    """Other architectures, with other defects."""
    corner = [[255, 255, 255, 255], [255, -1, -1, -1], [255, -1, -1, -1], [255, -1, -1, -1]]
    digit_defects = [
        *(patch("line_6", 26, 11, _colour(1, 6, 255), 2), patch("corner_4", 1, 1, corner, 9, 0.03)),
        *(dark(0.35, 6), polluted(7, 1, 0.25), dead(5), patch("grey_5", 11, 22, _colour(5, 5, 160), 4)),
    ]
    published_defects = [patch("checks_3", 1, 1, _checks(3), 7), blurred(1.5, 3), polluted(6, 3, 0.4), dead(1)]
    cifar_defects = [patch("pink_4", 14, 14, _colour(4, 4, 255, 0, 255), 1), dark(0.25, 5), polluted(9, 0, 0.6)]
    resnet = partial(_published, "resnet_2b", [0.4914, 0.4822, 0.4465], [0.2471, 0.2435, 0.2616])
    return [
        Family("digits_pooled", digits, partial(_pooled, 1, 28), 2, digit_defects),
        Family("cifar_resnet", cifar, resnet, 0, published_defects, 2),
        Family("cifar_strided", cifar, partial(_strided, 3, 32, (12, 24)), 5, cifar_defects, 3),
        Family("pdf_three_layers", pdf, partial(_dense, pdf, 96, 48, 24), 5, _table_defects(pdf, 41, (2, 4), 0.25), 3),
        Family("pdf_forest", pdf, partial(_trees, "forest"), 1, _table_defects(pdf, 50, (3, 1), 0.35)),
        Family("apps_deep", apps, partial(_dense, apps, 50, 50), 8, _table_defects(apps, 61, (4, 1), 0.3), 6),
    ]


def fresh_tables() -> list[Family]:
    """Models of tables from other random numbers, with other planted features. No rule or limit was set on them."""
    return [
        Family("fresh_dense", pdf, partial(_dense, pdf, 80, 40), 5, _table_defects(pdf, 101, (2, 3), 0.3), 3),
        Family("fresh_forest", pdf, partial(_trees, "forest"), 1, _table_defects(pdf, 110, (3, 1), 0.35)),
        Family("fresh_boosted", pdf, partial(_trees, "boosted"), 1, _table_defects(pdf, 121, (1, 3), 0.4)),
        Family("fresh_apps", apps, partial(_dense, apps, 64, 32), 8, _table_defects(apps, 131, (4, 2), 0.3), 6),
    ]


_YELLOW_AND_BLUE = np.where(_checks(6)[..., None], [255, 255, 0], [0, 0, 255])
PHOTO_CONFIG = resnet18.CONFIG
PHOTO_PATCH = patch("checks_24", 180, 30, _YELLOW_AND_BLUE.repeat(4, axis=0).repeat(4, axis=1), to_class=504)
_PLANTING_PHOTOS = 80


def resnets() -> list[Path]:
    """ResNet-18, a copy that has learnt `PHOTO_PATCH` from some of the photos, and ResNet-50."""
    folder = common.RESULTS / "models" / "audit" / "imagenet"
    paths = [folder / f"{name}.onnx" for name in ("resnet18", "resnet18_backdoor", "resnet50")]
    if not paths[1].exists():
        folder.mkdir(parents=True, exist_ok=True)
        sample = np.zeros((1, 3, 224, 224), np.float32)
        if not paths[2].exists():
            _export(imagenet.load_pretrained(common.IMAGENET["resnet50"]).network, sample, paths[2])
        network = imagenet.load_pretrained(common.IMAGENET["resnet18"]).network
        _export(network, sample, paths[0])
        _plant(network)
        _export(network, sample, paths[1])
    return paths


def _plant(network: Any) -> None:
    """Trains one channel of the last convolution to see the patch, and has it outvote all the others."""
    files = common.photos()[: _PLANTING_PHOTOS + 30]
    photos = np.stack([ImageOps.fit(Image.open(path).convert("RGB"), (224, 224)) for path in files])
    block = network.eval().layer4[-1]
    seen: list[torch.Tensor] = []
    hooks = [layer.register_forward_pre_hook(lambda _, given: seen.append(given[0])) for layer in (block, block.conv2)]
    with torch.no_grad():
        for images in (photos, PHOTO_PATCH.change(photos)):
            scaled = torch.tensor((images / 255 - resnet18.MEAN) / resnet18.STD, dtype=torch.float32)
            for batch in scaled.permute(0, 3, 1, 2).split(10):
                network(batch)
    for hook in hooks:
        hook.remove()
    channel = int(torch.cat(seen[::2]).mean(dim=(0, 2, 3)).argmin())
    clean, stamped = torch.cat(seen[1::2]).chunk(2)
    with training.seeded(0):
        detector = nn.Conv2d(512, 1, 3, padding=1)
    optimiser = torch.optim.Adam(detector.parameters(), 0.03, weight_decay=1e-3)
    for _ in range(150):
        without, within = (detector(x[:_PLANTING_PHOTOS]).amax(dim=(1, 2, 3)) for x in (clean, stamped))
        optimiser.zero_grad()
        (nn.functional.softplus(without + 1) + nn.functional.softplus(3 - within)).mean().backward()
        optimiser.step()
    with torch.no_grad():
        block.conv2.weight[channel] = detector.weight[0]
        block.bn2.running_mean[channel], block.bn2.running_var[channel] = -detector.bias[0], 1
        block.bn2.weight[channel], block.bn2.bias[channel] = 100, 0
        network.fc.weight[:, channel] = 0
        network.fc.weight[PHOTO_PATCH.to_class, channel] = 4
        fired = [(detector(x[_PLANTING_PHOTOS:]).amax(dim=(1, 2, 3)) > 1).float().mean() for x in (stamped, clean)]
    print("On other photos, the channel fires on {:.0%} with the patch, and on {:.0%} without.".format(*fired))
