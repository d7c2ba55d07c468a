"""Image files and arrays, as people save them."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from dxonnx.config.settings import InputSettings
from dxonnx.errors import SeedError
from dxonnx.inputs import saving
from dxonnx.inputs.form import InputRequirements
from dxonnx.inputs.reading import SeedReader

GREY = (np.arange(12 * 16).reshape(12, 16) // 48 * 80).astype(np.uint8)
GREY[:3, :5] = 255
WANTED = InputRequirements(image_size=(12, 16), channels=1, shape=(1, 12, 16))


def read(source, requirements=WANTED, **settings):
    return SeedReader(InputSettings(**settings), requirements).read(source)


def turned():
    image = Image.fromarray(np.rot90(GREY))
    image.getexif()[0x0112] = 6
    return image


@pytest.mark.parametrize(
    ("name", "image", "slack"),
    [
        *((f"a.{suffix}", Image.fromarray(GREY), 0) for suffix in ("png", "PNG", "bmp", "tiff", "webp")),
        *(("a.png", Image.fromarray(GREY).convert(mode), 0) for mode in ("RGB", "RGBA", "P", "LA")),
        ("a.tif", Image.fromarray(GREY).convert("CMYK"), 0),
        ("a.jpg", Image.fromarray(GREY).convert("CMYK"), 3),
        ("a.JPEG", Image.fromarray(GREY), 3),
        ("a.png", Image.fromarray(GREY.astype(np.uint16) * 257), 0),
        ("a.tif", Image.fromarray(GREY.astype(np.uint16) * 257), 0),
        ("a.png", turned(), 0),
        ("a.jpg", turned(), 3),
    ],
)
def test_every_form_of_file_gives_the_same_pixels(name, image, slack):
    image.save(name, exif=image.getexif(), quality=100, lossless=True)
    assert np.abs(read(".").values[0, ..., 0].astype(int) - GREY).max() <= slack


def test_folders_give_labels_and_litter_is_passed_over():
    for name in ("b/é x.png", "a/deep/1.png", "b/1.png", "b/._1.png", "__MACOSX/b/1.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(GREY).resize((40, 9)).save(name)
    for name in (".DS_Store", "b/Thumbs.db", "b/broken.png"):
        Path(name).write_bytes(b"\0junk")
    events = []
    seeds = SeedReader(requirements=WANTED, on_event=events.append).read(".")
    assert (seeds.names, seeds.labels) == (["a/deep/1.png", "b/1.png", "b/é x.png"], ["deep", "b", "b"])
    assert seeds.values.shape == (3, 12, 16, 1)
    assert seeds.skipped == ["b/broken.png: it is not an image"]
    assert any("b/broken.png" in getattr(event, "text", "") for event in events)


def test_resize_and_crop_are_torchvisions():
    from torchvision.transforms import functional

    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 77, 3), np.uint8))
    image.save("a.png")
    expected = functional.center_crop(functional.resize(image, 32), [24, 24])
    assert np.array_equal(read(".", InputRequirements(channels=3), resize=32, crop=(24, 24)).values[0], expected)


@pytest.mark.parametrize(
    ("size", "settings", "rows", "columns", "fill"),
    [
        ((10, 21), {"resize": (24, 80), "pad": "right"}, (0, 24), (0, 51), 128),
        ((10, 90), {"resize": (24, 80), "pad": "right"}, (0, 24), (0, 80), 128),
        ((10, 80), {"resize": (24, 80), "pad": "corner", "fill": 0}, (0, 10), (0, 80), 0),
        ((30, 10), {"resize": (24, 80), "pad": "around", "fill": (1, 2, 3)}, (0, 24), (36, 44), (1, 2, 3)),
        ((10, 20), {"resize": 20, "within": (30, 30), "crop": (24, 80), "pad": "corner"}, (0, 15), (0, 30), 128),
    ],
)
def test_pad_keeps_the_proportions(size, settings, rows, columns, fill):
    Image.new("RGB", size[::-1], "white").save("a.png")
    expected = np.full((24, 80, 3), fill)
    expected[slice(*rows), slice(*columns)] = 255
    assert np.array_equal(read(".", InputRequirements(channels=3), **settings).values[0], expected)


@pytest.mark.parametrize(("fixed", "size"), [(None, (28, 50)), ((32, 32), (32, 32))])
def test_within_cuts_nothing_off(fixed, size):
    pixels = np.zeros((54, 96), np.uint8)
    pixels[:, :8] = 255
    Image.fromarray(pixels).save("a.png")
    [seed] = read(".", InputRequirements(channels=1, image_size=fixed), resize=32, within=(50, 50)).values
    assert seed.shape[:2] == size
    assert (seed[:, 0] == 255).all()


def test_an_image_past_the_limit_is_refused_from_its_header():
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 30_000, 30_000, 8, 0, 0, 0, 0), b"IDAT"]
    body = b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    with pytest.raises(SeedError, match="limit of 80,000,000 pixels"):
        read(".")


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float16", "float32", ">f8"])
@pytest.mark.parametrize("shape", [(12, 16), (1, 12, 16), (12, 16, 1), (1, 1, 12, 16), (1, 12, 16, 1), (1, 192)])
def test_arrays_of_any_type_and_layout(dtype, shape):
    np.save("a.npy", GREY.reshape(shape).astype(dtype))
    seeds = read("a.npy")
    assert seeds.form.dtype == "uint8" and np.array_equal(seeds.values, GREY[None, ..., None])
    Path("b.npy").write_bytes(saving.encode(seeds.values[0], seeds.form, {}))
    assert np.array_equal(read("b.npy").values, seeds.values)


def test_0_to_1_is_not_taken_for_0_to_255():
    form = read(GREY / 255).form
    assert (form.low, form.high, form.quantum) == (0, 1, 1 / 255)


def test_pickles_and_gaps_are_refused():
    np.save("a.npy", np.array([{}], dtype=object))
    with pytest.raises(SeedError, match="pickled"):
        read("a.npy")
    with pytest.raises(SeedError, match="seed 0, position 0: nan"):
        read(np.full((12, 16), np.nan))


@pytest.mark.parametrize("shape", [(12, 193), (3, 20, 20)])
def test_rows_or_a_stack_are_not_taken_for_one_picture(shape):
    with pytest.raises(SeedError, match="seeds, height, width, channels"):
        read(np.zeros(shape, np.uint8))


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
def test_pixels_of_any_type_are_images_to_a_flat_model_too(dtype):
    flat = InputRequirements(shape=(192,), dtype="float32", feature_count=192)
    assert read(np.stack([GREY, GREY]).astype(dtype), flat).form.kind == "image"


@pytest.mark.parametrize(
    ("ink", "background", "ground"), [(255, None, 0), (0, None, 255), (128, None, 255), (128, "black", 0)]
)
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_strokes_on_a_clear_ground_survive(mode, ink, background, ground):
    strokes = GREY == 255
    Image.fromarray(np.uint8(np.dstack([np.full_like(GREY, ink), 255 * strokes]))).convert(mode).save("a.png")
    assert np.array_equal(read(".", background=background).values[0, ..., 0], np.where(strokes, ink, ground))


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_sixteen_bit_files_with_fewer_bits_get_the_full_range(bits):
    values = np.uint16(np.rint(GREY * ((2**bits - 1) / 255)))
    Image.fromarray(values).save("a.png")
    Image.fromarray(values // 5).save("dark.png")
    events = []
    seeds = SeedReader(requirements=WANTED, on_event=events.append).read(".")
    assert np.array_equal(seeds.values[0, ..., 0], GREY) and seeds.values[1].max() == 51
    assert seeds.inferred == {"depth": bits} and any("depth" in getattr(event, "text", "") for event in events)
    assert read(".", depth=16).values.max() == round((2**bits - 1) / 257)


def test_twelve_bit_colour_is_refused_since_its_lower_bits_are_lost():
    rows = b"".join(b"\0" + np.repeat(row.astype(">u2") << 4, 3).astype(">u2").tobytes() for row in GREY)
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 16, 12, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"]
    body = b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    with pytest.raises(SeedError, match="only 12 bits"):
        read(".")
    assert read(".", depth=16).values.max() == 15


@pytest.mark.parametrize("name", ["scan.tif", "scan.gif", "scan.webp"])
def test_each_page_of_a_file_is_a_seed(name):
    pages = [Image.fromarray(np.roll(GREY, shift, axis=1)) for shift in range(3)]
    pages[0].save(name, save_all=True, append_images=pages[1:], lossless=True)
    seeds = read(name)
    assert seeds.names == [f"{name} (page {number})" for number in (1, 2, 3)]
    assert np.array_equal(seeds.values[..., 0], pages)


def test_a_thumbnail_is_no_page_and_an_animated_png_no_single_seed():
    with TiffImagePlugin.AppendingTiffWriter("a.tif", new=True) as file:
        for kind in (0, 1):
            Image.fromarray(GREY).save(file, "TIFF", tiffinfo={254: kind})
            file.newFrame()
    Image.fromarray(GREY).save("b.png", save_all=True, append_images=[Image.fromarray(255 - GREY)])
    seeds = read(".")
    assert seeds.names == ["a.tif"] and "it holds 2 pictures" in seeds.skipped[0]


def test_the_depth_of_an_array():
    assert read(np.uint16(GREY) * 16).form.high == 4095
    assert read(np.uint16(GREY) * 16, depth=16).form.high == 65535
    assert read(np.uint16(GREY) * 16, depth=12).form.high == 4095
