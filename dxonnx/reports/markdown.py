"""Blocks as GitHub-flavoured Markdown."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from dxonnx.errors import RunError
from dxonnx.reports.blocks import Block, Step, Table, Verdict
from dxonnx.text import plain, reason

_MARKUP = re.compile(r"[\\`*\[\]|~#!$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)[.)]")
# GitHub makes links, mentions and emoji even of escaped text, unless something breaks the word.
_LINKS = re.compile(r"(?i)@(?=\w)|:(?=[\w/+])|www(?=\.)")


def escape(text: str) -> str:
    """Escapes text so that GitHub shows it as it is, with no markup, link, mention or emoji."""
    text = plain(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _LINKS.sub(r"\g<0>&#8288;", _MARKUP.sub(r"\\\g<0>", text))


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _block(block: Block) -> str:
    if isinstance(block, Verdict):
        return f"**{escape(block.text)}**"
    if isinstance(block, Step):
        # Nothing is markup in an indented block, and nothing on one line can end it.
        return f"{escape(block.text)}\n\n    {plain(block.command)}" if block.command else escape(block.text)
    if not isinstance(block, Table):
        return escape(block)
    rule = ["---" if index < block.text_columns else "---:" for index in range(len(block.header))]
    return "\n".join([_row(map(escape, block.header)), _row(rule), *(_row(map(escape, row)) for row in block.rows)])


def markdown(blocks: Sequence[Block], title: str = "dxonnx") -> str:
    """Renders blocks as a section under `title`."""
    return "\n\n".join([f"## {title}", *map(_block, blocks)]) + "\n"


def write_step_summary(blocks: Sequence[Block]) -> None:
    """Adds blocks to the page of a GitHub Actions job, where there is one."""
    if not (name := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    try:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        with open(name, "ab") as file:
            file.write(markdown(blocks).encode())
    except OSError as error:
        remedy = "The result itself is kept in its folder."
        raise RunError(f"{name} can't be written: {reason(error)}.", remedy) from error
