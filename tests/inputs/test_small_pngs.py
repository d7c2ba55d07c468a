"""The short way for small PNG files gives what Pillow's own gives, or leaves the file to it."""

import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dxonnx.errors import SeedError
from dxonnx.inputs.images import decoder

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 3, 3), np.uint8)
PATH = Path("image.png")


def outcome():
    try:
        return np.asarray(decoder.ImageDecoder().open(decoder.Page(PATH))).tolist()
    except SeedError as error:
        return error.problem


def assert_as_pillow(monkeypatch):
    found = outcome()
    with monkeypatch.context() as patch:
        patch.setattr(decoder, "_small_plain_png", lambda _: None)
        assert found == outcome()


def turned():
    exif = Image.Exif()
    exif[274] = 6
    return exif


@pytest.mark.parametrize(
    ("mode", "options", "is_plain"),
    [
        ("RGB", {}, True),
        ("L", {"dpi": (72, 72)}, True),
        ("RGB", {"transparency": tuple(PIXELS[0, 0].tolist())}, False),
        ("RGB", {"exif": turned()}, False),
        ("RGB", {"save_all": True, "append_images": [Image.new("RGB", (3, 2))]}, False),
        *((mode, {}, False) for mode in ("P", "RGBA", "LA", "1")),
    ],
)
def test_only_plain_pixels_take_the_short_way(monkeypatch, mode, options, is_plain):
    Image.fromarray(PIXELS).convert(mode).save(PATH, **options)
    assert (decoder._small_plain_png(PATH) is not None) == is_plain
    assert_as_pillow(monkeypatch)


def test_a_damaged_file_is_read_or_refused_as_by_pillow(monkeypatch):
    Image.fromarray(PIXELS).save(PATH)
    whole = PATH.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(len(whole))]
    # With their checksums mended, so that the damage reaches the decoder.
    spans = [(12, 29), (37, len(whole) - 16)]
    mended = [x[:end] + zlib.crc32(x[start:end]).to_bytes(4) + x[end + 4 :] for x in flipped for start, end in spans]
    for data in (*(whole[:length] for length in range(len(whole))), *flipped, *mended):
        PATH.write_bytes(data)
        assert_as_pillow(monkeypatch)
