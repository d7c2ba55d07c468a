"""Silero's speech detector and Magika's file classifier: `diff` against a separate script, and `fuzz` against chance.

It needs `pip install --no-deps silero-vad magika`, and Debian's asterisk-core-sounds-en-wav, or such clips in `$CLIPS`.
"""

import importlib.util
import os
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import soundfile
from scipy.signal import resample_poly

import dxonnx
from benchmarks import common, copies
from benchmarks.common import session_of

SILERO = {"input": {"frame": 512, "context": 64}, "models": {"default": {"inputs": {"sr": 16000}}}}
MAGIKA = {"input": {"preprocess": "benchmarks.sound:magika_bytes"}}
SPOKEN = Path(os.environ.get("CLIPS", "/usr/share/asterisk/sounds"))
JUDGED_CLIPS = 200
SEARCHED_CLIPS = 32
"""They come last, and so are none of those on which the search was developed."""
JUDGED_FILES = 200


def installed(package: str, file: str) -> Path:
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin, f"{package} is not installed"
    return Path(spec.origin).parent / file


def reported(name: str) -> dict[str, object]:
    """The options that keep a `diff`'s report, and look for no cause."""
    return {"out": common.scratch(name), "overwrite": True, "cause_time": 0}


def forgetful(source: Path, path: Path) -> Path:
    """A copy that multiplies its state by zero."""
    proto = onnx.load(source)
    for node in proto.graph.node:
        node.input[:] = ["no_state" if name == "state" else name for name in node.input]
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0), "nothing"))
    proto.graph.node.insert(0, onnx.helper.make_node("Mul", ["state", "nothing"], ["no_state"]))
    return copies.saved(proto, path)


def samples_of(path: Path) -> np.ndarray:
    """A recording at 16 kHz and 16 bits."""
    samples, rate = soundfile.read(path, dtype="float32")
    return np.float32(np.rint(resample_poly(samples, 16000, rate) * 2**15).clip(-(2**15), 2**15 - 1) / 2**15)


def streamed(session: onnxruntime.InferenceSession, clips: np.ndarray) -> np.ndarray:
    """Silero's probabilities for each frame of each clip, as its own wrapper streams them."""
    said = np.zeros((len(clips), -(-clips.shape[1] // 512)))
    for row, samples in enumerate(np.pad(clips, ((0, 0), (64, -clips.shape[1] % 512)))):
        state = np.zeros((2, 1, 128), np.float32)
        for frame in range(said.shape[1]):
            feed = {"input": samples[None, 512 * frame : 512 * frame + 576], "state": state, "sr": np.array(16000)}
            probability, state = session.run(None, feed)
            said[row, frame] = probability.item()
    return said


def speech(session: onnxruntime.InferenceSession, path: Path) -> np.ndarray:
    """Silero's decisions on a file."""
    return streamed(session, samples_of(path)[None])[0] > 0.5


def silero_copies() -> tuple[Path, dict[str, Path], list[Path]]:
    original = installed("silero_vad", "data/silero_vad_16k_op15.onnx")
    made = {
        "its makers' other export": installed("silero_vad", "data/silero_vad.onnx"),
        "int8 LSTM": copies.quantized(
            original, common.scratch("vad-int8.onnx"), "dynamic", np.zeros(0), op_types_to_quantize=["MatMul", "Gemm"]
        ),
        "ignores its state": forgetful(original, common.scratch("vad-forgetful.onnx")),
    }
    clips = [path for path in sorted(SPOKEN.rglob("*.wav")) if 0.5 < soundfile.info(path).duration < 1.5]
    return original, made, clips


def silero_diff() -> None:
    original, made, clips = silero_copies()
    clips = clips[:JUDGED_CLIPS]
    result = dxonnx.diff([original, *made.values()], clips, config=SILERO, **reported("vad-diff"))
    expected, *given = ([speech(own, clip) for clip in clips] for own in map(session_of, (original, *made.values())))
    rows = []
    for name, copy, own in zip(made, result.copies, given, strict=True):
        same = [first == second for first, second in zip(expected, own, strict=True)]
        (output,) = copy.outputs
        assert output.by_pieces
        rows.append(
            {"copy": name, "grade": copy.grade, "loss": output.loss, "clips": output.compared}
            | {"same": output.agreed, "same, script": sum(map(all, same))}
            | {"frames": f"{output.by_pieces.agreement:.2%}", "frames, script": f"{np.mean([*map(np.mean, same)]):.2%}"}
        )
    common.publish("silero-diff", rows)


def silero_fuzz() -> None:
    original, made, clips = silero_copies()
    models = [original, made["int8 LSTM"]]
    sessions = list(map(session_of, models))
    rows = []
    for strategy in ("boundary", "random"):
        out = common.scratch(f"vad-{strategy}")
        search = {"constraints": "snr", "steps": 20, "shrink": False, "strategy": strategy, "jobs": 1}
        run = dxonnx.fuzz(models, clips[-SEARCHED_CLIPS:], config=SILERO, out=out, overwrite=True, **search)
        differ = sum(not np.array_equal(*(speech(own, out / each.file) for own in sessions)) for each in run.findings)
        rows.append(
            {
                "strategy": strategy,
                "findings": len(run.findings),
                "untouched": sum(each.origin == "seed" for each in run.findings),
                "calls": run.info.queries,
            }
            | {"replayed": dxonnx.replay(out).reproduced if run.findings else 0, "differ in the script": differ}
        )
    common.publish("silero-fuzz", rows)


def magika_bytes(path: Path) -> np.ndarray:
    """The first and the last 1,024 bytes without the spaces around them, padded with 256."""
    data = path.read_bytes()
    first, last = list(data[:4096].lstrip()[:1024]), list(data[-4096:].rstrip()[-1024:])
    return np.array([*first, *[256] * (2048 - len(first) - len(last)), *last], np.int32)


def magika_diff() -> None:
    original = installed("magika", "models/standard_v3_3/model.onnx")
    table = next(each.name for each in onnx.load(original).graph.initializer if list(each.dims) == [257, 64])
    made = {
        "int8 products": copies.quantized(
            original, common.scratch("magika-int8.onnx"), "dynamic", np.zeros(0), op_types_to_quantize=["MatMul"]
        ),
        "bytes off by one": copies.changed(
            original, table, lambda x: np.roll(x, 1, 0), common.scratch("magika-1.onnx")
        ),
    }
    by_suffix: dict[str, list[Path]] = {}
    for path in sorted(Path(sysconfig.get_path("purelib")).glob("*/*/*/*.*")):
        if path.is_file() and 100 < path.stat().st_size < 10**6:
            by_suffix.setdefault(path.suffix, []).append(path)
    folder = common.scratch("files")
    folder.mkdir(exist_ok=True)
    for index, path in enumerate([path for own in by_suffix.values() for path in own[:6]][:JUDGED_FILES]):
        (folder / f"{index}{path.suffix}").write_bytes(path.read_bytes())
    result = dxonnx.diff([original, *made.values()], folder, config=MAGIKA, allow_code=True, **reported("magika-diff"))
    distinct = np.unique([magika_bytes(path) for path in folder.iterdir()], axis=0)
    expected, *given = (
        np.array([own.run(None, {"bytes": row[None]})[0].argmax() for row in distinct])
        for own in map(session_of, (original, *made.values()))
    )
    rows = [
        {"copy": name, "grade": copy.grade, "loss": copy.outputs[0].loss, "files": copy.outputs[0].compared}
        | {"same": copy.outputs[0].agreed, "same, script": int((own == expected).sum())}
        for name, copy, own in zip(made, result.copies, given, strict=True)
    ]
    common.publish("magika-diff", rows)


PARTS = {"silero-diff": silero_diff, "silero-fuzz": silero_fuzz, "magika-diff": magika_diff}

if __name__ == "__main__":
    for part in common.choose(PARTS):
        PARTS[part]()
