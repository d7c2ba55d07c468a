"""Text files as people save them, and helpers for messages."""

import codecs
import difflib
import gzip
import re
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dxonnx import limits
from dxonnx.errors import DxonnxError
from dxonnx.events import Caution, Listener, ignore
from dxonnx.lfs import refuse_pointer

_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "gb18030", "big5", "cp949"),
)
"""Unicode, and the code page that Windows saves each script in. Rarer ones would only be mistaken for these."""
_PRIORS = {"Windows-1252": 1.35}
"""Western European is the commonest code page, and on a few accents chardet rates it and its neighbours alike."""
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f][^\s,;|\"]{0,20}")
_WORD_END = re.compile(r"\w{0,20}\Z")


@dataclass(frozen=True)
class TextDecoder:
    """Turns the user's files into text, and raises their faults as `error`."""

    error: type[DxonnxError]
    on_event: Listener = ignore
    encoding: str | None = None
    """None leaves it to chardet."""
    remedy: str = "Save it as UTF-8 text."

    def text(self, path: Path, most: int = limits.TEXT_BYTES) -> str:
        """Reads a whole file, gzipped or not, of at most `most` bytes."""
        return self.decode(read_bytes(path, self.error, most), path)

    def lines(self, path: Path) -> list[str]:
        """Reads the lines that hold something, stripped. Only CR and LF end a line: names may hold other breaks."""
        lines = self.text(path).replace("\r", "\n").split("\n")
        return [stripped for line in lines if (stripped := line.strip())]

    def decode(self, data: bytes, path: Path, whole: bool = True) -> str:
        """Decodes `data` from `path`, and warns of a guessed code page.

        Unless `whole`, it may end within a character.
        """
        found = self.encoding or _likeliest_encoding(data)
        encoding = codecs.lookup(found or "utf-8").name
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(data, final=whole).removeprefix("\ufeff")
        except UnicodeError as cause:
            raise self.error(f"{path} is not a text file in {encoding}: {reason(cause)}.", self.remedy) from cause
        if "\0" in text:
            raise self.error(f"{path} is not a text file.", self.remedy)
        if not self.encoding and not encoding.startswith("utf") and (rest := _BEYOND_ASCII.search(text)):
            word = next(_WORD_END.finditer(text[max(rest.start() - 20, 0) : rest.start()]))[0] + rest[0]
            reading = f"{path} is not UTF-8, and is read as {found}, which gives {word!r}."
            self.on_event(Caution(f"{reading} Is that wrong? {self.remedy}"))
        return text


def _likeliest_encoding(data: bytes) -> str | None:
    import chardet

    rated = chardet.detect_all(data, ignore_threshold=True, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    return max(rated, key=lambda found: found["confidence"] * _PRIORS.get(found["encoding"] or "", 1))["encoding"]


def read_bytes(path: Path, error: type[DxonnxError], most: int = limits.TEXT_BYTES, first: int | None = None) -> bytes:
    """Reads a file's bytes, gzipped or not: all of them, or only the `first`."""
    refuse_pointer(path, error)
    try:
        with path.open("rb") as file:
            zipped = file.peek(2)[:2] == b"\x1f\x8b"
            stream = gzip.GzipFile(fileobj=file) if zipped else file
            too_large = not zipped and first is None and path.stat().st_size > most
            left = min(first or most + 1, most + 1)
            blocks = []
            while not too_large and (block := stream.read(min(left, 2**20))):
                blocks.append(block)
                left -= len(block)
    except (OSError, EOFError, zlib.error) as cause:
        raise error(f"{path} can't be read: {reason(cause)}.", "Check the path and the file.") from cause
    if too_large or sum(map(len, blocks)) > most:
        raise error(f"{path} holds more than the limit of {most // 2**20:,} MiB of text.", "Use less of it.")
    return b"".join(blocks)


def read_text(path: Path, error: type[DxonnxError], most: int = limits.TEXT_BYTES) -> str:
    """Reads a text file in whichever encoding it has, and raises its faults as `error`."""
    return TextDecoder(error).text(path, most)


def read_lines(path: Path, error: type[DxonnxError], on_event: Listener = ignore) -> list[str]:
    """Reads a text file's lines that hold something, stripped, and raises its faults as `error`."""
    return TextDecoder(error, on_event).lines(path)


def folded(name: str) -> str:
    """Gives a name without what varies when it is typed again: letter case, and spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def spelled_as(name: str, names: Sequence[str]) -> str:
    """Gives the one of `names` that `name` stands for or, with none or several to choose from, `name` itself."""
    if name in names:
        return name
    key = folded(name)
    alike = {each for each in names if folded(each) == key}
    return alike.pop() if len(alike) == 1 else name


def reason(error: BaseException) -> str:
    """Gives a library's error as one short line, with no full stop."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split()).rstrip(".")[:400]


def suggest(word: object, choices: Iterable[str]) -> str:
    """Gives ` Did you mean 'x'?` for the nearest of `choices`, or nothing where none is near."""
    by_case = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(str(word).lower(), by_case, n=1)
    return f" Did you mean {by_case[near[0]]!r}?" if near else ""


def some(names: Sequence[object], most: int = 5) -> str:
    """Lists the first few names, as in `a, b, c and 12 more`."""
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str) -> str:
    """Gives a count with its noun, as in `1 seed` or `1,200 seeds`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def plain(text: object) -> str:
    """Escapes every character that could move the cursor, change colours or reorder the line."""
    if str(text).isprintable():
        return str(text)
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cf", "Cs", "Cn", "Zl", "Zp") else char
        for char in str(text)
    )


def amount(value: float | None) -> str:
    """Formats a number to three digits, or whole from 1,000 on. None is a dash."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
