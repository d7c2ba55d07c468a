"""A run for people and for CI: HTML, Markdown and JUnit. Users' text stays text in all of them."""

import os
from pathlib import Path

from dxonnx.errors import RunError
from dxonnx.reports.junit import junit_xml
from dxonnx.reports.markdown import markdown
from dxonnx.reports.page import html_report
from dxonnx.reports.summary import summarise
from dxonnx.runs import Run
from dxonnx.runs.shelf import REPORT, SUMMARY
from dxonnx.text import reason

__all__ = ["check_junit", "summarise", "write_reports", "write_step_summary"]


def write_reports(run: Run, junit: Path | None = None) -> None:
    if run.folder is not None:
        run.shelf.replace(SUMMARY, markdown(summarise(run)).encode())
        run.shelf.replace(REPORT, html_report(run).encode())
    if junit is not None:
        check_junit(junit)
        _write(junit, junit_xml(run), "wb")


def check_junit(path: Path) -> None:
    """An earlier report may be replaced, but nothing else."""
    if path.is_file() and path.suffix.lower() != ".xml" and path.stat().st_size:
        raise RunError(f"{path} exists, and is no XML file.", "Choose another --junit.")


def write_step_summary(run: Run) -> None:
    """Adds to the page of a GitHub Actions job, where there is one."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        _write(Path(path), markdown(summarise(run)).encode(), "ab")


def _write(path: Path, data: bytes, mode: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(data)
    except OSError as error:
        remedy = "The run itself is kept: `dxonnx report` writes its reports again."
        raise RunError(f"{path} can't be written: {reason(error)}.", remedy) from error
