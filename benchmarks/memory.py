"""Peak memory, from command to exit: `python -m benchmarks.memory [CASE...]`.

`large` holds `diff` and `inspect` on generated files of 2.2 GB against a script that only runs them in onnxruntime.
`images` holds `diff` and `sweep` on 2,000 photos against the same on 200.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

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


def _run(*command: object) -> dict[str, Any]:
    """Runs Python, and gives its exit code, its CPU time and the peak memory of its largest process."""
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    seconds = {"seconds": time.perf_counter() - started, "CPU seconds": usage.ru_utime + usage.ru_stime}
    return {"exit": child.returncode, **seconds, "GB": usage.ru_maxrss * 1024 / 1e9}


def _write_large(folder: Path) -> None:
    """Writes the dense layers of a transformer with random weights, and three copies that share its file of weights."""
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
        ports = (("x", _FEATURES), ("logits", _CLASSES))
        x, logits = (helper.make_tensor_value_info(port, TensorProto.FLOAT, ["n", width]) for port, width in ports)
        graph = helper.make_graph(nodes, name, [x], [logits], weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.save(model, folder / f"{name}.onnx")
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


CASES = {"large": large}


def main() -> None:
    common.publish("memory", [row for name in common.choose(CASES) for row in CASES[name]()])


if __name__ == "__main__":
    main()
