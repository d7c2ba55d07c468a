"""The errors that bad input raises. Anything else that escapes dxonnx is a bug in it."""

from collections.abc import Sequence


class DxonnxError(Exception):
    """Something the user can mend: `problem` names the file and the cause, `remedy` says what to do."""

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.problem}\n{self.remedy}" if self.remedy else self.problem


class ConfigError(DxonnxError):
    """A config file, flag or argument can't be used."""


class SeedError(DxonnxError):
    """The seeds can't be read, or nothing among them can be tested."""


class ModelError(DxonnxError):
    """A model can't be loaded, or doesn't fit the seeds or the other models."""


class RunError(DxonnxError):
    """A run folder can't be written, read, resumed or merged."""


class UnsupportedGraphError(ModelError):
    """A graph has no faithful torch form. `blockers` has a line for each operator in the way."""

    def __init__(self, problem: str, remedy: str = "", blockers: Sequence[str] = ()) -> None:
        super().__init__(problem, remedy)
        self.blockers = tuple(blockers)
