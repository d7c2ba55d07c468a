"""The settings of the constraints on texts."""

from typing import Annotated, Literal

from pydantic import Field

from dxonnx.config.section import Section

Count = Annotated[int, Field(ge=1, le=32)]
Phrase = Annotated[str, Field(pattern=r"^[^\s\x00]([^\x00\r\n]*[^\s\x00])?$")]


class EditsSpec(Section):
    """Small edits to a text."""

    max: Count = 2
    """The most places that change in one text, or in one pair."""
    of_pair: Literal["first", "second", "both"] | None = None
    """Which texts of a pair may change. By default both, but a reranker's query stays as it is."""


class PunctuationSpec(EditsSpec):
    """Edits to a text's punctuation marks."""

    marks: str = Field(default=".,!?;:", pattern=r"^[^\w\s\x00]+$")
    """Those that may be added, dropped or exchanged."""


class SubstituteSpec(EditsSpec):
    """Words replaced by others that mean the same."""

    words: str | dict[Phrase, Phrase | tuple[Phrase, ...]] | None = None
    """Each word with what may replace it, or a file whose lines list words that may replace each other."""
