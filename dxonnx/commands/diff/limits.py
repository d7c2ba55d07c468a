"""What a copy is held to: equality, a tolerance, or a limit on its loss."""

import math
from dataclasses import dataclass

from dxonnx.commands.diff.records import Precision
from dxonnx.errors import ConfigError
from dxonnx.model_files.file import ModelFile

VERDICT_FLAGS = ("--max-loss", "--tolerance", "--min-agreement", "--allow-narrower", "--allow-code")
"""What `diff` and `repair` hand on to each other, so that both judge a copy alike."""
_TOLERANCE_BESIDE_AGREEMENT = 0.15
"""Copies with rounded weights stay under half of this, and broken ones lie above 0.25."""


@dataclass(frozen=True)
class GivenLimits:
    """The limits that the user set. None leaves one to its default."""

    max_loss: float | None = None
    tolerance: float | None = None
    min_agreement: float | None = None
    allow_narrower: bool = False

    def __post_init__(self) -> None:
        shares = (self.max_loss or 0, self.min_agreement or 0)
        if not (0 <= (self.tolerance or 0) < math.inf and all(0 <= share <= 1 for share in shares)):
            problem = "`tolerance` is at least 0, and `max_loss` and `min_agreement` are shares from 0 to 1."
            raise ConfigError(problem, "Correct them.")


@dataclass(frozen=True)
class Limits:
    """Says what one copy is held to, by the user's limits and the two files' precision."""

    given: GivenLimits
    precision: Precision
    """The lower of the two files'."""

    @classmethod
    def of(cls, original: ModelFile, copy: ModelFile, given: GivenLimits) -> "Limits":
        if original.quantized or copy.quantized:
            return cls(given, "int8")
        return cls(given, "half" if original.has_halves or copy.has_halves else "full")

    @property
    def lossy(self) -> bool:
        """Whether the copy is judged by its loss."""
        return self.precision != "full" or self.given.max_loss is not None

    @property
    def exact(self) -> bool:
        """Whether the copy has to be equal."""
        return not self.lossy and self.tolerance is None

    @property
    def tolerance(self) -> float | None:
        if self.given.tolerance is None and self.given.min_agreement is not None and not self.lossy:
            return _TOLERANCE_BESIDE_AGREEMENT
        return self.given.tolerance

    @property
    def tolerance_source(self) -> str | None:
        if self.tolerance is None:
            return None
        return "the default beside --min-agreement" if self.given.tolerance is None else "--tolerance"
