"""Checks a run folder as a sceptic would: with Pillow, NumPy and onnxruntime, and with no code of dxonnx."""

import csv
import itertools
import json
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image


def findings(folder, origin=None):
    lines = [json.loads(line) for line in Path(folder, "findings.jsonl").read_text().splitlines()]
    return [line for line in lines if origin in (None, line["origin"])]


@cache
def _session(content):
    return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])


def session(path):
    return _session(Path(path).read_bytes())


def scorer(path, prepare=lambda x: x / np.float32(255), output=0):
    """A function from one input to the model's raw output for it alone."""
    loaded = session(path)
    port = loaded.get_inputs()[0]
    shape = [size if isinstance(size, int) else 1 for size in port.shape]

    def score(x):
        result = loaded.run(None, {port.name: np.float32(prepare(x)).reshape(shape)})[output]
        return np.array(list(result[0].values())) if isinstance(result, list) else result.reshape(-1)

    return score


def split(outputs):
    """Whether two of the outputs each strictly prefer their own top class to the other's."""
    return any(
        a[a.argmax()] > a[b.argmax()] and b[b.argmax()] > b[a.argmax()] for a, b in itertools.combinations(outputs, 2)
    )


def read(folder, name):
    path = Path(folder, name)
    return np.asarray(Image.open(path)) if path.suffix == ".png" else np.load(path)


def read_row(folder, name):
    with Path(folder, name).open(newline="") as file:
        (row,) = csv.DictReader(file)
    return row


def _is_lighting(seed, found, most):
    return any((np.clip(seed + shift, 0, 255) == found).all() for shift in range(-most, most + 1))


def _is_occlusion(changed, size):
    rows, columns = np.nonzero(changed)
    return np.ptp(rows) < size and np.ptp(columns) < size


def _coverable(changed, black, size, count):
    """Whether `count` all-black squares can cover the changed pixels. The first one left has to lie in some square."""
    if not changed.any() or not count:
        return not changed.any()
    row, column = np.argwhere(changed)[0]
    tried = set()
    for top, left in itertools.product(range(row, row - size, -1), range(column, column - size, -1)):
        window = np.s_[top : top + size, left : left + size]
        if min(top, left) >= 0 and black[window].shape == (size, size) and black[window].all():
            rest = changed.copy()
            rest[window] = False
            if rest.tobytes() not in tried and _coverable(rest, black, size, count - 1):
                return True
            tried.add(rest.tobytes())
    return False


def obeys(kind, seed, found, linf=16, light=64, patch=8, dirt=(2, 6)):
    seed, found = np.atleast_3d(seed).astype(int), np.atleast_3d(found).astype(int)
    changed = (seed != found).any(axis=2)
    if not changed.any():
        return False
    return {
        "noise": lambda: np.abs(found - seed).max() <= linf,
        "lighting": lambda: _is_lighting(seed, found, light),
        "occlusion": lambda: _is_occlusion(changed, patch),
        "dirt": lambda: _coverable(changed, (found == 0).all(axis=2), *dirt),
    }[kind]()


def check_images(folder, scorers, seeds=None, **bounds):
    """Asserts that every finding is real, and gives the generated ones. `seeds` is the folder that they came from."""
    for line in findings(folder):
        found = read(folder, line["file"])
        seed = read(seeds, line["seed"]) if seeds else read(folder, line["seed_file"])
        outputs = [score(found) for score in scorers]
        assert found.dtype == np.uint8
        assert split(outputs if len(outputs) > 1 else [*outputs, scorers[0](seed)]), line
        assert [int(output.argmax()) for output in outputs] == line["predictions"]
        if line["origin"] == "seed":
            assert (found == seed).all()
        else:
            assert obeys(line["constraint"], seed, found, **bounds), line
    return findings(folder, "generated")
