"""A tiny streaming detector of loud frames, and clips of unlike lengths for it."""

from pathlib import Path

import numpy as np
import soundfile

from tests.support import builders
from tests.support.builders import node, port

RATE = 8000
FRAME = 64
CONFIG = {"input": {"frame": FRAME}, "models": {"default": {"inputs": {"sr": RATE}}}}


def detector(path, kept=0.6, bias=-3.0, batch="N", width="T"):
    """Its state is a running mean of the frames' loudness, of which it keeps the share `kept`."""
    nodes = [
        node("Abs", ["x"], ["size"]),
        node("ReduceMean", ["size"], ["loudness"], axes=[1]),
        node("Mul", ["state", "kept"], ["old"]),
        node("Add", ["old", "loudness"], ["state_out"]),
        node("Squeeze", ["state_out", "first"], ["level"]),
        node("Cast", ["sr"], ["rate"], to=1),
        node("Mul", ["level", "rate"], ["scaled"]),
        node("Gemm", ["scaled", "w", "b"], ["z"]),
        node("Sigmoid", ["z"], ["speech"]),
    ]
    inputs = [port("x", [batch, width]), port("state", [1, batch, 2]), port("sr", [], "int64")]
    outputs = [port("speech", [batch, 1]), port("state_out", [1, batch, 2])]
    weights = {"kept": np.float32(kept), "first": [0], "w": np.float32([[5 / RATE]] * 2), "b": np.float32([bias])}
    return builders.model(nodes, inputs, outputs, weights, path=path)


def decisions(samples, kept=0.6, bias=-3.0):
    """What `detector` says of each frame, worked out without it."""
    level, said = 0.0, []
    for frame in np.pad(samples, (0, -len(samples) % FRAME)).reshape(-1, FRAME):
        level = kept * level + np.abs(frame).mean()
        said.append(10 * level + bias > 0)
    return np.array(said)


def clips(folder="clips", count=8, stretch=1):
    """Tones that swell and fade, as WAV and FLAC files."""
    Path(folder).mkdir()
    for index in range(count):
        times = np.arange(stretch * (500 + 70 * index))
        samples = 0.5 * np.sin(times * (0.3 + index / 10)) * np.sin(times / stretch / (150 + 20 * index)) ** 2
        soundfile.write(f"{folder}/{index}.{'flac' if index % 2 else 'wav'}", samples, RATE)
    return folder
