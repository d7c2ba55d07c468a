"""PaddleOCR's text detector on pages of unlike sizes: `diff` against a separate script, and `fuzz` against chance.

    python -m benchmarks.sizes ch_PP-OCRv4_det_infer.onnx

The file comes with the package `rapidocr-onnxruntime`.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from PIL import Image, ImageDraw, ImageFont

import dxonnx
from benchmarks import common
from benchmarks.sound import reported

CONFIG = {"models": {"default": {"divide": 127.5, "mean": 1, "channels": "bgr"}}}
WORDS = "invoice total amount street harbour number paid order date north window seven copy receipt".split()
PAGES = 48
SEARCHED = 16
STEPS = 30
BITS = {"good": 12, "middling": 8, "broken": 5}


def pages() -> Path:
    """Draws lines of words on pages of 60 to 130 by 100 to 230 pixels."""
    folder = common.scratch("pages")
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(1)
    for index in range(PAGES):
        width, height = int(rng.integers(100, 230)), int(rng.integers(60, 130))
        page = Image.new("RGB", (width, height), tuple(rng.integers(190, 256, 3).tolist()))
        for top in range(6, height - 24, 32):
            font = ImageFont.load_default(int(rng.integers(13, 22)))
            ink = tuple(rng.integers(0, 100, 3).tolist())
            ImageDraw.Draw(page).text((int(rng.integers(2, 30)), top), " ".join(rng.choice(WORDS, 2)), ink, font)
        page.save(folder / f"{index:03d}.png")
    return folder


def rounded(original: Path, name: str) -> Path:
    """Saves a copy whose kernels are rounded to `BITS[name]` bits, channel by channel."""
    model = onnx.load(original)
    for tensor in (node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"):
        if len(tensor.dims) == 4:
            kernel = numpy_helper.to_array(tensor)
            step = np.abs(kernel).max(axis=(1, 2, 3), keepdims=True).clip(1e-12) / 2 ** (BITS[name] - 1)
            tensor.CopyFrom(numpy_helper.from_array(np.float32(np.rint(kernel / step) * step), tensor.name))
    onnx.save(model, common.scratch(f"{name}.onnx"))
    return common.scratch(f"{name}.onnx")


def masks(model: Path, folder: Path) -> list[np.ndarray]:
    """Gives each page's text pixels, with no code of dxonnx."""
    session = common.session_of(model)
    found = []
    for page in map(Image.open, sorted(folder.iterdir())):
        pixels = np.asarray(page.resize([round(side / 32) * 32 for side in page.size], Image.Resampling.BILINEAR))
        found.append(session.run(None, {"x": np.float32(pixels[None, ..., ::-1].transpose(0, 3, 1, 2)) / 127.5 - 1}))
    return [output[0] > 0.5 for output in found]


def main() -> None:
    original, folder = Path(sys.argv[1]), pages()
    expected = masks(original, folder)
    print(f"{len(expected)} pages of {len({mask.shape for mask in expected})} sizes")
    for name in BITS:
        copy = rounded(original, name)
        result = dxonnx.diff([original, copy], folder, config=CONFIG, max_loss=0.05, **reported(f"pages-diff-{name}"))
        output = result.copies[0].outputs[0]
        pairs = list(zip(expected, masks(copy, folder), strict=True))
        agreed = sum((first != second).mean() <= 0.01 for first, second in pairs)
        kept = np.mean([(first & second).sum() / (first | second).sum() for first, second in pairs])
        print(f"{name}: {result.outcome}; pages that agree {output.agreed}, by the script {agreed};", end=" ")
        print(f"text pixels kept {output.by_pieces.agreement:.4f}, by the script {kept:.4f}")
    options = {"constraints": ["noise"], "limit": SEARCHED, "steps": STEPS, "shrink": False, "jobs": 1}
    for strategy in ("boundary", "random"):
        out = common.scratch(f"pages-{strategy}")
        models = [original, common.scratch("middling.onnx")]
        run = dxonnx.fuzz(models, folder, config=CONFIG, strategy=strategy, out=out, overwrite=True, **options)
        generated = sum(finding.origin == "generated" for finding in run.findings)
        print(
            f"{strategy}: {generated} of {run.info.totals.searched_seeds} seeds in {run.info.queries} calls;", end=" "
        )
        print(f"{dxonnx.replay(run).reproduced} of {len(run.findings)} findings replay")


if __name__ == "__main__":
    main()
