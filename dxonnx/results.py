"""What a command gives: an outcome, the gates behind it, a summary, and the files that it publishes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import PrivateAttr

from dxonnx.errors import ConfigError
from dxonnx.gates.results import Outcome, outcome
from dxonnx.junit import JUnitCase
from dxonnx.outputs import Claim, Location, ReportLayout, write_junit
from dxonnx.reports.blocks import Block, Opening, Step, Verdict
from dxonnx.reports.gates import gate_case
from dxonnx.reports.markdown import markdown
from dxonnx.reports.page import render
from dxonnx.reports.provenance import Provenance
from dxonnx.runs.header import ResultHeader
from dxonnx.runs.records import GateResult, Record
from dxonnx.runs.storage import REPORT, SUMMARY

EXIT_CODES: dict[Outcome, int] = {"passed": 0, "failed": 1, "could not tell": 2}


class Result(ABC):
    """What a command gives. The exit code and `check()` both follow from `deciding_gates`, so they can't differ."""

    how_to_gate: ClassVar[str] = "This command gives no verdict."
    """The remedy for a `check()` with no gate."""

    @abstractmethod
    def deciding_gates(self) -> Sequence[GateResult]:
        """Gives the gates that decide the outcome. With none, the command passes."""

    @abstractmethod
    def summary(self, warnings: bool = True) -> list[Block]:
        """Gives the result for a reader. The terminal leaves out the warnings, which it has shown already."""

    def brief(self) -> list[Block]:
        """Gives what the terminal shows without --verbose: the verdict, the evidence for it, and the next commands."""
        return self.summary(warnings=False)

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Gives what `--json` prints."""

    @abstractmethod
    def where(self) -> str | None:
        """Says where the report is, if one was written."""

    @property
    def exit_code(self) -> int:
        """Gives 0 for `passed`, 1 for `failed` and 2 for `could not tell`."""
        return EXIT_CODES[outcome(self.deciding_gates())]

    def check(self) -> Self:
        """Raises `AssertionError` unless the outcome is `passed`, so that it serves as a test."""
        __tracebackhide__ = True
        return self._check(self.deciding_gates())

    def _check(self, gates: Sequence[GateResult]) -> Self:
        __tracebackhide__ = True
        if not gates:
            raise ConfigError("There is no gate to check.", self.how_to_gate)
        if lines := [f"{gate.name} ({outcome([gate])}): {gate.detail}" for gate in gates if not gate.passed]:
            raise AssertionError("\n".join(lines))
        return self

    def _repr_html_(self) -> str:
        return render("notebook.html", blocks=self.summary())


class RecordResult(Result, Record):
    """A result that is one record, which is its JSON. A search's is a run instead, which is written as it goes."""

    command: ClassVar[str]
    layout: ClassVar[ReportLayout]
    """Its folder's files, the page to open first."""
    _page: Path | None = PrivateAttr(None)
    _provenance: Provenance | None = PrivateAttr(None)

    @abstractmethod
    def blocks(self) -> list[Block]:
        """Gives the summary without the warnings. The first block is the verdict."""

    def deciding_gates(self) -> Sequence[GateResult]:
        return getattr(self, "gates", ())

    def subject(self) -> str:
        """Names what was tested, for the first case of the JUnit file."""
        return self.command

    def made_from(self, provenance: Provenance) -> Self:
        """Keeps what the page says of the result's making, for a result without a `ResultHeader`."""
        self._provenance = provenance
        return self

    def provenance(self) -> Provenance:
        """Gives what the page says of the result's making."""
        if isinstance(self, ResultHeader):
            return Provenance.of_header(self, getattr(self, "notes", ()))
        return self._provenance or Provenance()

    def page(self, template: str, opening: Opening, **values: Any) -> str:
        """Renders a page of the result, with its warnings and its provenance."""
        common = {"name": self.command, "result": self, "warnings": self._warnings(), "provenance": self.provenance()}
        return render(template, opening=opening, **common, **values)

    def summary(self, warnings: bool = True) -> list[Block]:
        return [*self.blocks(), *(f"Warning: {text}" for text in self._warnings() if warnings)]

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def where(self) -> str | None:
        return None if self._page is None else f"Open {self._page}"

    def publish(self, claim: Claim, pages: Callable[[], Mapping[str, str | bytes]] = dict) -> Self:
        """Writes the result to the claimed folder and JUnit file, where there are any.

        `pages` gives the command's own files by name. The layout's others are the JSON, and the summary as a page
        and as Markdown.
        """
        if claim.folder is not None:
            claim.remove_earlier()
            own = pages()
            names = [self.layout.record, *self.layout.pages]
            claim.publish({name: own[name] if name in own else self._standard_file(name) for name in names})
            self._page = claim.folder / self.layout.pages[0]
        if claim.junit is not None:
            whole = JUnitCase(self.command, self.subject(), self._verdict().text)
            write_junit(claim.junit, [whole, *map(gate_case, self.deciding_gates())], getattr(self, "seconds", 0.0))
        return self

    def write_page(self, claim: Claim, path: Location, page: str | None = None) -> None:
        """Writes the report of a command that has no folder to a claimed file. By default it is the summary."""
        claim.write(path, (page or self._standard_file(REPORT)).encode())
        self._page = Path(path)

    def _standard_file(self, name: str) -> str:
        if name == SUMMARY:
            return markdown(self.summary(), f"dxonnx {self.command}")
        if name == REPORT:
            steps = [block for block in self.blocks() if isinstance(block, Step)]
            rest = [block for block in self.blocks()[1:] if not isinstance(block, Step)]
            sentences = [str(block) for block in takewhile(lambda block: isinstance(block, str), rest)]
            return self.page(
                "result.html", Opening(self._verdict(), sentences, steps=steps), blocks=rest[len(sentences) :]
            )
        return self.model_dump_json(indent=1) + "\n"

    def _verdict(self) -> Verdict:
        return next(block for block in self.blocks() if isinstance(block, Verdict))

    def _warnings(self) -> Sequence[str]:
        return getattr(self, "warnings", ())
