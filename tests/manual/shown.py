"""Holds the output that a page shows against what was printed."""

import re

#: A number that stands by itself, so not the 5 of `lenet5.onnx`.
_FIGURE = re.compile(r"(?<![\w.])[-+]?\d(?:[\d,]*\d)?(?:\.\d+)?(?:e[-+]?\d+)?(?!\w)")
_PLURAL = re.compile(r"(# \w+?)s\b")
_HYPHEN_AT_A_BREAK = re.compile(r"(?<=\w)-\n\s*")
_GAP = re.compile(r"\.\.\.(?!/)|…")


def _wording(text):
    """What stays the same from run to run: no figures, no widths of columns, and "1 seed" as "2 seeds"."""
    text = " ".join(re.sub("─+", "─", _HYPHEN_AT_A_BREAK.sub("-", text)).split())
    return _PLURAL.sub(r"\1", _FIGURE.sub("#", text))


def unprinted(shown, printed):
    """Those of the lines `shown` that the text `printed` doesn't hold."""
    printed = _wording(printed)

    def is_printed(line):
        return re.search(".*".join(re.escape(_wording(piece)) for piece in _GAP.split(line)), printed)

    return [line for line in shown if not is_printed(line)]
