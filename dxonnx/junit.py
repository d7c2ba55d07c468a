"""JUnit XML files. Once a command has started, no earlier result is left in its `--junit` file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from dxonnx.errors import DxonnxError, RunError
from dxonnx.text import plain, reason

_DECLARATION = b"<?xml"


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    text: str
    problem: Literal["failure", "error"] | None = None


def write_junit(path: Path, cases: Sequence[Case], seconds: float = 0.0) -> None:
    suite = ElementTree.Element("testsuite", name="dxonnx", time=f"{seconds:.3f}")
    for case in cases:
        text = "\n".join(map(plain, case.text.split("\n")))
        element = ElementTree.SubElement(suite, "testcase", classname=f"dxonnx.{case.group}", name=plain(case.name))
        if case.problem:
            # Jenkins shows the message, and GitLab the body.
            ElementTree.SubElement(element, case.problem, message=text.partition("\n")[0]).text = text
        ElementTree.SubElement(element, "system-out").text = text
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    suite.attrib.update({key: str(len(suite.findall(found))) for key, found in counts.items()})
    root = ElementTree.Element("testsuites", suite.attrib)
    root.append(suite)
    ElementTree.indent(root)
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Choose another --junit. `dxonnx report` writes a finished run's again."
        raise RunError(f"{path} can't be written: {reason(error)}.", remedy) from error


def _remove_earlier(path: Path) -> None:
    """An earlier report may be replaced, but nothing else."""
    with _writing(path):
        if not path.is_file():
            return
        with path.open("rb") as file:
            start = file.read(len(_DECLARATION))
        if path.suffix.lower() != ".xml" and start not in (b"", _DECLARATION):
            raise RunError(f"{path} exists, and is no XML file.", "Choose another --junit.")
        if path.is_symlink():
            path.write_bytes(b"")
        else:
            path.unlink()


@contextmanager
def reporting_errors(junit: str | os.PathLike[str] | None) -> Iterator[None]:
    """Removes the earlier file now, in case the process is killed, and writes any error that ends the block."""
    if junit is None:
        yield
        return
    _remove_earlier(Path(junit))
    try:
        yield
    except BaseException as error:
        with suppress(DxonnxError):
            write_junit(Path(junit), [Case("run", "dxonnx", str(error) or "It was interrupted.", "error")])
        raise
