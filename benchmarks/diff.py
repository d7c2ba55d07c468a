"""`dxonnx diff` beside a bare onnxruntime script, from command to exit: `python -m benchmarks.diff [CASE...]`."""

import contextlib
import os
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import common

BARE = """
import os, sys
from pathlib import Path
import numpy as np, onnxruntime
from PIL import Image

*models, folder = sys.argv[1:]
images = np.stack([np.atleast_3d(Image.open(path)) for path in sorted(Path(folder).rglob("*.png"))])
answers = []
for model in models:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    (port,) = session.get_inputs()
    size = port.shape[0] if isinstance(port.shape[0], int) else 32
    batches = (images[at : at + size].astype(np.float32) / 255 for at in range(0, len(images), size))
    batches = (x.transpose(0, 3, 1, 2) if port.shape[1] in (1, 3) else x for x in batches)
    answers.append(np.concatenate([session.run(None, {port.name: x})[0] for x in batches]))
print((answers[0].argmax(1) == answers[1].argmax(1)).mean(), np.abs(answers[0] - answers[1]).max())
"""
_REPEATS = 3


def _folder(name: str, images: np.ndarray) -> Path:
    folder = common.scratch(f"diff-{name}")
    if not folder.exists():
        folder.mkdir()
        for number, image in enumerate(images):
            Image.fromarray(image).save(folder / f"{number:05d}.png")
    return folder


def digits() -> tuple[list[Path], Path]:
    models = [common.data() / f"mnist/{name}.onnx" for name in ("lenet5", "lenet5_int8")]
    return models, _folder("digits", common.mnist()["x_test"])


def cifar() -> tuple[list[Path], Path]:
    images = np.load(common.data() / "cifar10/test3000.npz")["x"]
    return [common.data() / "third_party/cifar10/resnet_4b.onnx"] * 2, _folder("cifar", images)


def imagenet() -> tuple[list[Path], Path]:
    """Ten crops of each photo."""
    photos = [Image.open(path).convert("RGB") for path in common.photos()]
    resized = [np.asarray(photo.resize((260, 260))) for photo in photos]
    crops = [photo[at : at + 224, at : at + 224] for photo in resized for at in range(0, 40, 4)]
    return [common.built("imagenet") / "resnet18.onnx"] * 2, _folder("imagenet", np.stack(crops))


CASES = {"digits": digits, "cifar": cifar, "imagenet": imagenet}


def _seconds(*command: object) -> tuple[float, float]:
    """Gives a command's wall and CPU time. Python keeps its bytecode, as it has that of an installed package."""
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(common.scratch("bytecode")), "PYTHONDONTWRITEBYTECODE": ""}
    before = os.times()
    subprocess.run([sys.executable, *map(str, command)], check=True, capture_output=True, env=environment)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return after.elapsed - before.elapsed, cpu


def main() -> None:
    rows = []
    for name in common.choose(CASES):
        models, folder = CASES[name]()
        ours = ["-m", "dxonnx", "diff", *models, "--seeds", folder, "--out", common.scratch("diff"), "--overwrite"]
        # This only leaves the bytecode. So few seeds may be too few for a pass.
        with contextlib.suppress(subprocess.CalledProcessError):
            _seconds(*ours, "--limit", 20)
        repeats = 1 if name == "imagenet" else _REPEATS
        times = [(*_seconds("-c", BARE, *models, folder), *_seconds(*ours)) for _ in range(repeats)]
        bare, bare_cpu, diff, diff_cpu = map(statistics.median, zip(*times, strict=True))
        wall = {"bare": bare, "diff": diff, "ratio": diff / bare}
        cpu = {"bare CPU": bare_cpu, "diff CPU": diff_cpu, "CPU ratio": diff_cpu / bare_cpu}
        rows.append({"case": name, "images": len(list(folder.iterdir())), **wall, **cpu})
    common.publish("diff", rows)


if __name__ == "__main__":
    main()
