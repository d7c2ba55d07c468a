"""What `verify` decides: `python -m benchmarks.verify [acasxu] [unsearched] [robustness]`.

Each instance runs on one thread, and its limit is in CPU seconds, so that a busy machine decides as many. Each
counterexample is run again in onnxruntime. Its instance also goes to the bounds alone, which must not prove it.
"""

import csv
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnxruntime
import torch

import dxonnx
from benchmarks import common
from dxonnx.commands.verify import steps
from dxonnx.commands.verify.report import Verification
from dxonnx.commands.verify.vnnlib import read_specification
from dxonnx.search.allocator import claim_process

_ACAS_SECONDS = 116
_ROBUSTNESS_SECONDS = 10
_IMAGES = 5
_RESNET_SCALE = ((0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616))
_NETWORKS = {
    # The radius as a share of a pixel's range, and the mean and the deviation of the colours.
    "mnist/mnist-net_256x2": (0.03, None),
    "mnist/Convnet_maxpool": (0.02, None),
    "cifar10/cifar_base_kw": (2 / 255, ((0.485, 0.456, 0.406), (0.225,) * 3)),
    "cifar10/resnet_2b": (2 / 255, _RESNET_SCALE),
    "cifar10/resnet_4b": (1 / 255, _RESNET_SCALE),
}


class _TimeIsUp(BaseException):
    pass


def _stop(*_: object) -> None:
    raise _TimeIsUp


def _run(model: Path, x: Any) -> np.ndarray:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (port,) = session.get_inputs()
    shape = [size if isinstance(size, int) else 1 for size in port.shape]
    return session.run(None, {port.name: np.float32(x).reshape(shape)})[0].ravel()


def _is_counterexample(model: Path, property_file: Path, result: Verification) -> bool:
    values = {"X": np.array(result.input), "Y": np.float64(_run(model, result.input))}
    return any(
        all(sum(weight * values[side][at] for (side, at), weight in each.weights) >= each.limit for each in case)
        for query in read_specification(property_file).queries
        if (query.low <= values["X"]).all() and (values["X"] <= query.high).all()
        for case in query.cases
    )


def _decide(model: Path, property_file: Path, seconds: float) -> tuple[str, float]:
    started = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        result = dxonnx.verify(model, property_file, max_time=np.inf)
    except _TimeIsUp:
        return "unknown", seconds
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    spent = time.process_time() - started
    if result.result == "sat" and not _is_counterexample(model, property_file, result):
        sys.exit(f"The counterexample to {property_file.name} on {model.name} is none.")
    return result.result, spent


def _decide_unsearched(model: Path, property_file: Path, seconds: float) -> tuple[str, float]:
    """Hands an instance that has a counterexample to the bounds, with no search before or after."""
    with mock.patch.multiple(steps, _ROUNDS_BEFORE=0, _ROUNDS_AFTER=0):
        word, spent = _decide(model, property_file, seconds)
    if word == "unsat":
        sys.exit(f"{property_file.name} was proved of {model.name}, though it has a counterexample.")
    return word, spent


def _row(name: str, answers: Sequence[tuple[str, float]]) -> dict[str, Any]:
    counts = Counter(word for word, _ in answers)
    seconds = [spent for word, spent in answers if word != "unknown"] or [np.nan]
    return {
        "case": name,
        **{word: counts[word] for word in ("unsat", "sat", "unknown")},
        "median CPU s": float(np.median(seconds)),
        "most CPU s": float(np.max(seconds)),
    }


def acasxu() -> list[dict[str, Any]]:
    folder = common.data() / "acasxu"
    by_property: dict[str, list[tuple[str, float]]] = {}
    for row in csv.DictReader((folder / "expected.csv").read_text().splitlines()):
        word, spent = _decide(folder / row["model"], folder / row["property"], _ACAS_SECONDS)
        if word not in (row["result"], "unknown"):
            sys.exit(f"{row['property']} on {row['model']} is {row['result']}, not {word}.")
        by_property.setdefault(row["property"], []).append((word, spent))
    everything = [answer for answers in by_property.values() for answer in answers]
    return [*(_row(name, answers) for name, answers in by_property.items()), _row("all", everything)]


def unsearched() -> list[dict[str, Any]]:
    folder = common.data() / "acasxu"
    rows = [row for row in csv.DictReader((folder / "expected.csv").read_text().splitlines()) if row["result"] == "sat"]
    answers = [_decide_unsearched(folder / row["model"], folder / row["property"], _ACAS_SECONDS) for row in rows]
    return [_row("ACAS Xu's sat instances", answers)]


def robustness_property(path: Path, low: np.ndarray, high: np.ndarray, label: int) -> Path:
    """Writes that no other class reaches `label`'s score within a box, as VNN-COMP's benchmarks of images do."""
    lines = [f"(declare-const X_{index} Real)" for index in range(low.size)]
    lines += [f"(declare-const Y_{index} Real)" for index in range(10)]
    for index, (least, most) in enumerate(zip(low.ravel().tolist(), high.ravel().tolist(), strict=True)):
        lines += [f"(assert (<= X_{index} {most}))", f"(assert (>= X_{index} {least}))"]
    rivals = " ".join(f"(and (>= Y_{rival} Y_{label}))" for rival in range(10) if rival != label)
    path.write_text("\n".join([*lines, f"(assert (or {rivals}))"]))
    return path


def robustness_instances(name: str, count: int) -> list[tuple[Path, Path]]:
    """Gives the model with a property for each of the first test images that it gets right."""
    radius, scale = _NETWORKS[name]
    model = common.data() / f"third_party/{name}.onnx"
    if scale is None:
        images, labels, mean, deviation = common.mnist()["x_test"], common.mnist()["y_test"], 0.0, 1.0
    else:
        cifar = np.load(common.data() / "cifar10/test3000.npz")
        images, labels = cifar["x"].transpose(0, 3, 1, 2), cifar["y"]
        mean, deviation = np.reshape(scale, (2, 3, 1, 1))
    instances = []
    for index, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
        low, middle, high = (((image / 255 + step).clip(0, 1) - mean) / deviation for step in (-radius, 0, radius))
        if _run(model, middle).argmax() == label:
            instances.append(
                (model, robustness_property(common.scratch(f"{model.stem}-{index}.vnnlib"), low, high, label))
            )
        if len(instances) == count:
            break
    return instances


def robustness() -> list[dict[str, Any]]:
    rows = []
    for name in _NETWORKS:
        answers = {each: _decide(*each, _ROBUSTNESS_SECONDS) for each in robustness_instances(name, _IMAGES)}
        for instance in (each for each, (word, _) in answers.items() if word == "sat"):
            _decide_unsearched(*instance, _ROBUSTNESS_SECONDS / 5)
        rows.append(_row(Path(name).name, list(answers.values())))
    return rows


def main() -> None:
    torch.set_num_threads(1)
    claim_process()
    signal.signal(signal.SIGPROF, _stop)
    suites: dict[str, Callable[[], list[dict[str, Any]]]] = {
        each.__name__: each for each in (acasxu, unsearched, robustness)
    }
    for name in common.choose(suites):
        common.publish(f"verify-{name}", suites[name]())


if __name__ == "__main__":
    main()
