"""Many decoded images lie in a temporary file. Here a few count as many."""

import os
import pickle
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node as node
from PIL import Image

import dxonnx
from dxonnx.config.settings import InputSettings
from dxonnx.errors import SeedError
from dxonnx.inputs import spool
from dxonnx.inputs.form import InputRequirements
from dxonnx.inputs.reading import SeedReader
from dxonnx.inputs.saving import fingerprint
from tests.support import builders


def write_images(folder, sizes):
    Path(folder).mkdir()
    rng = np.random.default_rng(0)
    for index, size in enumerate(sizes):
        Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8) // (1 + index % 5)).save(f"{folder}/{index:03}.bmp")


def read(folder):
    return SeedReader(InputSettings(range=(0, 255)), InputRequirements(size_multiple=1)).read(folder)


@pytest.mark.parametrize("sizes", [[(8, 8)] * 6, [(8, 8), (4, 6)] * 3])
def test_spooled_seeds_are_the_same_as_those_in_memory(monkeypatch, sizes):
    write_images("seeds", sizes)
    Path("seeds/repeat.bmp").write_bytes(Path("seeds/000.bmp").read_bytes())
    held = read("seeds")
    monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", 300)
    spooled = read("seeds")
    assert isinstance(held.values, np.ndarray) and isinstance(spooled.values, spool.SpooledRows)
    sent = pickle.loads(pickle.dumps(spooled))
    assert repr(spooled.form) == repr(held.form)
    assert fingerprint(spooled) == fingerprint(held) == fingerprint(sent)
    assert spooled.distinct().tolist() == list(range(6))
    for rows in map(np.array, ([4, 0], [3, 2, 1])):
        for seeds in (spooled, sent):
            np.testing.assert_equal(list(seeds.take(rows)), list(held.take(rows)))
            assert seeds.take(rows).shape == held.take(rows).shape
        assert spooled.by_size(rows).keys() == held.by_size(rows).keys()
        np.testing.assert_equal(spooled.subset(rows).take(np.array([1])), held.take(rows[1:2]))
    first = np.arange(3)
    np.testing.assert_equal(spooled.of_shape((8, 8, 3)).take(first), held.of_shape((8, 8, 3)).take(first))


def test_the_file_goes_with_the_seeds_and_a_lack_of_room_is_an_error(monkeypatch, tmp_path):
    write_images("seeds", [(8, 8)] * 3)
    monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", 0)
    seeds = read("seeds")
    descriptor = seeds.values._spool._descriptor
    assert os.fstat(descriptor).st_nlink == 0
    del seeds
    with pytest.raises(OSError):
        os.fstat(descriptor)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(SeedError, match="Set TMPDIR"):
        read("seeds")


@pytest.mark.parametrize("command", ["diff", "sweep"])
def test_a_command_holds_no_more_for_more_images(monkeypatch, command):
    side, counts = 128, (16, 80)
    nodes = [node("GlobalAveragePool", ["x"], ["means"]), node("Flatten", ["means"], ["y"])]
    ports = [builders.port("x", ["N", 3, side, side])], [builders.port("y", ["N", 3])]
    model = builders.model(nodes, *ports, path="model.onnx")
    monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("dxonnx.models.model_set._SAMPLE_VALUES", 1)
    monkeypatch.setattr(f"dxonnx.commands.{command}.steps._VALUES_A_BATCH", 1)
    options = {"conditions": ["brightness"], "max_severity": 1} if command == "sweep" else {}

    def peak(count):
        tracemalloc.start()
        try:
            assert getattr(dxonnx, command)([model, model], f"seeds{count}", **options).seeds == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    for count in counts:
        write_images(f"seeds{count}", [(side, side)] * count)
    # The first call imports what the others need.
    getattr(dxonnx, command)([model, model], f"seeds{counts[0]}", **options)
    few, many = map(peak, counts)
    assert many - few < 0.2 * (counts[1] - counts[0]) * side * side * 3
