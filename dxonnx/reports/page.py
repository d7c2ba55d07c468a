"""HTML pages that stand alone: no request leaves them."""

import os
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2

from dxonnx.inputs.base import Passage
from dxonnx.reports.blocks import percent
from dxonnx.text import amount, plain

_CONTEXT = 150
"""In characters: what is kept of a long passage at each of its ends."""
_VISIBLE = str.maketrans(
    {" ": "\N{OPEN BOX}", "\t": "\N{RIGHTWARDS ARROW TO BAR}", "\N{NO-BREAK SPACE}": "\N{SHOULDERED OPEN BOX}"}
)


def _moment(created: str) -> str:
    """Formats an ISO time for a reader."""
    return created.replace("T", " ").replace("+00:00", " UTC")


def _unquoted(text: str) -> str:
    """Drops the backquotes around a command's name, which look like stray marks on a page."""
    return re.sub(r"`((?:dxonnx )?(?:diff|fuzz|repair))`", r"\1", text)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dxonnx.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: plain(value) if type(value) is str else value,
    )
    environment.filters.update(amount=amount, percent=percent, count="{:,}".format, moment=_moment, unquoted=_unquoted)
    return environment


def render(template: str, **values: Any) -> str:
    """Fills one of the templates with `values`, and escapes their text. Its commands start from this folder."""
    return _environment().get_template(template).render(values, working_folder=os.getcwd)


def shortened(passages: Sequence[Passage]) -> list[Passage]:
    """Cuts the middle out of long passages, gives changed whitespace a sign, and escapes what could reorder a line."""

    def shown(passage: Passage) -> str:
        text = passage.text.translate(_VISIBLE) if passage.changed else passage.text
        if len(text) > 3 * _CONTEXT:
            text = f"{text[:_CONTEXT]} […] {text[-_CONTEXT:]}"
        return "\n".join(map(plain, text.split("\n")))

    return [Passage(shown(passage), passage.changed) for passage in passages]
