"""Decodes one image file to upright 8-bit pixels, whatever its depth and its transparency."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from dxonnx import limits
from dxonnx.errors import SeedError
from dxonnx.text import reason

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_FAULTS = (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError)
_PAGED_SUFFIXES = (".tif", ".tiff", ".gif", ".webp")
"""Only these are opened to count their pages, which would be slow for a large folder of photos."""
_SUBFILE_TYPE = 254
_THUMBNAIL_OR_MASK = 0b101
"""TIFF's tag, and its bits, for a page that only goes with another."""
_SENSOR_DEPTHS = (8, 10, 12, 14)
"""What cameras and scanners put into 16-bit files."""
_NEARLY_WHITE = 224
"""Lighter than this, a stroke hardly shows on white."""
_MOSTLY = 0.75
"""A drawing that is this much white is lost on white."""
_CLEAR_GROUND = 0.25
"""With less of it clear, a picture is no drawing on a ground: it may be a page with round corners."""


def depth_for(peak: int) -> int | None:
    """Gives the bits that 16-bit values up to `peak` seem to have, if fewer than 16."""
    return next((bits for bits in _SENSOR_DEPTHS if 0 < peak < 2**bits), None)


@dataclass(frozen=True)
class Page:
    """Names one picture of a file: a page of a TIFF, a frame of an animation or, with no `index`, the only one."""

    path: Path
    index: int | None = None


def pages_of(name: str, path: Path) -> dict[str, Page]:
    """Gives a file's pictures by their names as seeds.

    One that can't be opened counts as one, and fails when it is read.
    """
    if not path.name.lower().endswith(_PAGED_SUFFIXES):
        return {name: Page(path)}
    indexes = []
    try:
        with _faults_as_causes(), Image.open(path, formats=_FORMATS) as file:
            for index in range(_page_count(file)):
                if isinstance(file, TiffImageFile):
                    file.seek(index)
                    if index and file.tag_v2.get(_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK:
                        continue
                indexes.append(index)
    except SeedError:
        return {name: Page(path)}
    if len(indexes) == 1:
        return {name: Page(path, 0)}
    return {f"{name} (page {index + 1})": Page(path, index) for index in indexes}


def _page_count(file: Image.Image) -> int:
    """Counts a file's pictures. A camera's JPEG may carry previews and depth maps, which are no pages."""
    return 1 if file.format == "MPO" else getattr(file, "n_frames", 1)


@contextmanager
def _faults_as_causes() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError as error:
        raise SeedError(f"it has more than the limit of {limits.IMAGE_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise SeedError("it is not an image") from error
    except _FAULTS as error:
        raise SeedError(reason(error)) from error


@dataclass
class ImageDecoder:
    """Decodes the pictures of image files.

    None leaves a setting open: all 16 bits count, and the ground is white unless that hides the picture.
    """

    depth: int | None = None
    background: str | None = None
    grey_peak: int = 0
    colour_peak: int = 0
    """The highest values in the 16-bit files so far. Pillow reads only the upper 8 bits of a colour."""
    on_black: int = 0
    """How many files were laid over black, unasked."""
    _paged: tuple[Path, ImageFile] | None = None
    """The file whose pages are being read. It stays open, since a page is only found by way of all before it."""

    def open(self, page: Page) -> Image.Image:
        """Gives an image of mode L or RGB. Raises `SeedError` with the bare cause."""
        with _faults_as_causes():
            if page.index is None:
                with Image.open(page.path, formats=_FORMATS) as file:
                    if (count := _page_count(file)) > 1:
                        raise ValueError(f"it holds {count:,} pictures: save them one a file, or as a .tif")
                    return self._decode(file)
            if self._paged is None or self._paged[0] != page.path:
                self.close()
                self._paged = page.path, Image.open(page.path, formats=_FORMATS)
            self._paged[1].seek(page.index)
            return self._decode(self._paged[1])

    def close(self) -> None:
        """Closes the file of several pages that it has kept open."""
        if self._paged is not None:
            self._paged[1].close()
            self._paged = None

    def _decode(self, file: ImageFile) -> Image.Image:
        if file.width * file.height > limits.IMAGE_PIXELS:
            raise Image.DecompressionBombError
        stored_as = str([tile[3] for tile in file.tile])
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I") or image.mode == "F":
            return self._from_deep_grey(image)
        if ";16B" in stored_as or ";16L" in stored_as or ";16N" in stored_as:
            self.colour_peak = max(self.colour_peak, int(np.asarray(image)[..., :3].max()) << 8)
        return self._opaque(image)

    def _from_deep_grey(self, image: Image.Image) -> Image.Image:
        values = np.asarray(image, np.float64)
        top = 1 if image.mode == "F" else 2 ** (self.depth or 16) - 1
        if not (values.min() >= 0 and values.max() <= top):
            raise ValueError(f"its values are outside 0 to {top}, so their scale is unknown: save it as 8-bit")
        if image.mode == "I" and not self.depth and 0 < values.max() <= 255:
            raise ValueError("its 32-bit values could be on an 8-bit or a 16-bit scale: set `input.depth`")
        if image.mode != "F":
            self.grey_peak = max(self.grey_peak, int(values.max()))
        return Image.fromarray(np.rint(values * (255 / top)).astype(np.uint8))

    def _opaque(self, image: Image.Image) -> Image.Image:
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        if not image.has_transparency_data:
            return image if image.mode == mode else image.convert(mode)
        # The colour under a clear pixel is arbitrary, so use what a viewer shows.
        image = image.convert("RGBA")
        ground = self.background or "white"
        if self.background is None and _is_lost_on_white(image):
            ground = "black"
            self.on_black += 1
        return Image.alpha_composite(Image.new("RGBA", image.size, ground), image).convert(mode)


def _is_lost_on_white(image: Image.Image) -> bool:
    pixels = np.asarray(image)
    alpha = pixels[..., 3]
    if alpha.min() == alpha.max():
        return False
    visible = int(alpha.sum())
    white = int(alpha[pixels[..., :3].min(axis=2) >= _NEARLY_WHITE].sum())
    clear = 1 - visible / (255 * alpha.size)
    return white == visible or (white >= _MOSTLY * visible and clear >= _CLEAR_GROUND)
