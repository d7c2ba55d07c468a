"""Peak memory, from command to exit: `python -m benchmarks.memory [CASE...]`.

`large` holds `diff` and `inspect` on generated files of 2.2 GB against a script that only runs them in onnxruntime.
`images` holds `diff` and `sweep` on 2,000 photos against the same on 200.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from benchmarks import common

BARE = """
import sys, numpy as np, onnxruntime
*models, seeds = sys.argv[1:]
sessions = [onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]) for model in models]
print([session.run(None, {"x": np.load(seeds)})[0].sum() for session in sessions])
"""
_WIDTH, _HIDDEN, _BLOCKS = 2048, 8192, 16
"""With the first and the last layer, these make 2.2 GB."""
_FEATURES, _CLASSES, _SEEDS = 4096, 1000, 32
_FAULTY_BLOCK = 11
_PHOTOS = (200, 2000)


def _run(*command: object) -> dict[str, Any]:
    """Runs Python, and gives its exit code, its CPU time and the peak memory of its largest process."""
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    seconds = {"seconds": time.perf_counter() - started, "CPU seconds": usage.ru_utime + usage.ru_stime}
    return {"exit": child.returncode, **seconds, "GB": usage.ru_maxrss * 1024 / 1e9}


def _save(
    nodes: list[onnx.NodeProto], takes: list[Any], gives: list[Any], weights: list[TensorProto], path: Path
) -> None:
    x, logits = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (("x", takes), ("logits", gives))
    )
    graph = helper.make_graph(nodes, path.stem, [x], [logits], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def _write_large(folder: Path) -> None:
    """Writes the dense layers of a transformer with random weights, as three models that share one file of them."""
    rng = np.random.default_rng(0)
    shapes = {"first": (_FEATURES, _WIDTH), "last": (_WIDTH, _CLASSES)}
    for block in range(_BLOCKS):
        shapes |= {f"up{block}": (_WIDTH, _HIDDEN), f"down{block}": (_HIDDEN, _WIDTH)}
    weights = []
    with (folder / "weights.data").open("wb") as file:
        for name, shape in shapes.items():
            values = (rng.random(shape, np.float32) - 0.5) * (2 / shape[0] ** 0.5)
            weights.append(TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape, data_location="EXTERNAL"))
            for key, value in (("location", "weights.data"), ("offset", file.tell()), ("length", values.nbytes)):
                weights[-1].external_data.add(key=key, value=str(value))
            values.tofile(file)
    for name in ("original", "same", "faulty"):
        nodes = [helper.make_node("MatMul", ["x", "first"], ["h0"])]
        for n in range(_BLOCKS):
            activation = "Tanh" if name == "faulty" and n == _FAULTY_BLOCK else "Relu"
            nodes += [
                helper.make_node("MatMul", [f"h{n}", f"up{n}"], [f"wide{n}"]),
                helper.make_node(activation, [f"wide{n}"], [f"active{n}"], f"activation{n}"),
                helper.make_node("MatMul", [f"active{n}", f"down{n}"], [f"change{n}"]),
                helper.make_node("Add", [f"h{n}", f"change{n}"], [f"h{n + 1}"]),
            ]
        nodes.append(helper.make_node("MatMul", [f"h{_BLOCKS}", "last"], ["logits"]))
        _save(nodes, ["n", _FEATURES], ["n", _CLASSES], weights, folder / f"{name}.onnx")
    np.save(folder / "seeds.npy", rng.standard_normal((_SEEDS, _FEATURES), np.float32))


def large() -> Iterator[dict[str, Any]]:
    folder, out = common.scratch("large"), common.scratch("large-diff")
    if not (folder / "seeds.npy").exists():
        folder.mkdir(exist_ok=True)
        # A child starts with the peak of the process that it was forked from, so this one has to stay small.
        common.isolated(_write_large, folder)
    original, same, faulty = (folder / f"{name}.onnx" for name in ("original", "same", "faulty"))
    one, two = (_run("-c", BARE, *models, folder / "seeds.npy")["GB"] for models in ([original], [original, same]))
    inspect = _run("-m", "dxonnx", "inspect", original)
    yield {"case": "inspect", **inspect, "against GB": one, "ratio": inspect["GB"] / one}
    for name, copy in (("diff, passing", same), ("diff, failing", faulty)):
        diff = _run(
            "-m", "dxonnx", "diff", original, copy, "--seeds", folder / "seeds.npy", "--out", out, "--overwrite"
        )
        causes = json.loads((out / "diff.json").read_text())["copies"][0]["causes"]
        nodes = [node for cause in causes for node in cause["nodes"]]
        yield {"case": name, **diff, "against GB": two, "ratio": diff["GB"] / two, "cause": " ".join(nodes) or None}


def _write_photos(folder: Path) -> None:
    """Writes crops of the photos, and a small classifier, beside which the images are most of the memory."""
    photos = [Image.open(path).convert("RGB") for path in common.photos()]
    for count in _PHOTOS:
        (folder / str(count)).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            at = 3 * (number // len(photos))
            crop = (
                photos[number % len(photos)]
                .resize((256, 256), Image.Resampling.NEAREST)
                .crop((at, at, at + 224, at + 224))
            )
            crop.save(folder / str(count) / f"{number:04d}.jpg")
    nodes = [
        helper.make_node("AveragePool", ["x"], ["small"], kernel_shape=[16, 16], strides=[16, 16]),
        helper.make_node("Flatten", ["small"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["logits"]),
    ]
    weights = numpy_helper.from_array(np.random.default_rng(0).standard_normal((588, 10), np.float32) / 8, "weights")
    _save(nodes, ["n", 3, 224, 224], ["n", 10], [weights], folder / "model.onnx")


def images() -> Iterator[dict[str, Any]]:
    folder = common.scratch("photos")
    if not (folder / "model.onnx").exists():
        common.isolated(_write_photos, folder)
    model, out = folder / "model.onnx", ("--out", common.scratch("photos-result"), "--overwrite")
    for name, *arguments in (
        ("diff", model, model),
        ("sweep", model, "--condition", "brightness", "--max-severity", 1),
    ):
        few, many = (_run("-m", "dxonnx", name, *arguments, "--seeds", folder / str(n), *out) for n in _PHOTOS)
        yield {
            "case": f"{name}, ten times the photos",
            **many,
            "against GB": few["GB"],
            "ratio": many["GB"] / few["GB"],
        }
        shutil.rmtree(out[1])


CASES = {"large": large, "images": images}


def main() -> None:
    common.publish("memory", [row for name in common.choose(CASES) for row in CASES[name]()])


if __name__ == "__main__":
    main()
