"""Text files as people save them, and helpers for messages."""

import codecs
import difflib
import gzip
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from dxonnx import limits
from dxonnx.errors import DxonnxError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_text(path: Path, error: type[DxonnxError], most: int = limits.TEXT_BYTES) -> str:
    """A file's text, gzipped or not, in UTF-8, -16, -32 or Windows-1252. Faults are raised as `error`."""
    try:
        with path.open("rb") as file:
            zipped = file.peek(2)[:2] == b"\x1f\x8b"
            stream = gzip.GzipFile(fileobj=file) if zipped else file
            too_large = not zipped and path.stat().st_size > most
            data = bytearray()
            while not too_large and (block := stream.read(2**20)):
                data += block
                too_large = len(data) > most
    except (OSError, EOFError, zlib.error) as cause:
        raise error(f"{path} can't be read: {reason(cause)}.", "Check the path and the file.") from cause
    if too_large:
        raise error(f"{path} holds more than the limit of {most // 2**20:,} MiB of text.", "Use less of it.")
    try:
        text = data.decode(_encoding(data))
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise error(f"{path} is not a text file.", "Save it as UTF-8 text.")
    return text


def _encoding(data: bytearray) -> str:
    for mark, name in _MARKS:
        if data.startswith(mark):
            return name
    start = data[:400]
    if start[1::2].count(0) > len(start) // 4:
        return "utf-16-le"
    if start[::2].count(0) > len(start) // 4:
        return "utf-16-be"
    try:
        data.decode()
    except UnicodeError:
        return "cp1252"
    return "utf-8"


def read_lines(path: Path, error: type[DxonnxError]) -> list[str]:
    """The lines that hold something, stripped. Only CR and LF end a line: names may hold other breaks."""
    lines = read_text(path, error).replace("\r", "\n").split("\n")
    return [stripped for line in lines if (stripped := line.strip())]


def reason(error: BaseException) -> str:
    """A library's error in one short line."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split()).rstrip(".")[:400]


def suggest(word: object, choices: Iterable[str]) -> str:
    """` Did you mean 'x'?` for the nearest of `choices`, or nothing."""
    by_case = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(str(word).lower(), by_case, n=1)
    return f" Did you mean {by_case[near[0]]!r}?" if near else ""


def some(names: Sequence[object], most: int = 5) -> str:
    """`a, b, c and 12 more`."""
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def plain(text: object) -> str:
    """Text in which nothing can move the cursor, change colours or reorder the line."""
    if str(text).isprintable():
        return str(text)
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cf", "Cs", "Cn", "Zl", "Zp") else char
        for char in str(text)
    )


def amount(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
