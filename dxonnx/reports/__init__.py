"""A run for people and for CI: HTML, Markdown and JUnit. Users' text stays text in all of them."""

import os
from collections.abc import Sequence
from pathlib import Path

from dxonnx.errors import RunError
from dxonnx.outputs import write_junit
from dxonnx.reports.blocks import Block
from dxonnx.reports.junit import junit_cases
from dxonnx.reports.markdown import markdown
from dxonnx.reports.page import html_report
from dxonnx.reports.summary import summarise
from dxonnx.runs.run import RunData
from dxonnx.runs.storage import REPORT, SUMMARY
from dxonnx.text import reason

__all__ = ["summarise", "write_reports", "write_step_summary"]


def write_reports(run: RunData, junit: Path | None = None) -> None:
    if run.folder is not None:
        run.storage.replace(SUMMARY, markdown(summarise(run)).encode())
        run.storage.replace(REPORT, html_report(run).encode())
    if junit is not None:
        write_junit(junit, list(junit_cases(run)), run.info.timing.search_seconds)


def write_step_summary(blocks: Sequence[Block]) -> None:
    """Adds to the page of a GitHub Actions job, where there is one."""
    if not (name := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    try:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        with open(name, "ab") as file:
            file.write(markdown(blocks).encode())
    except OSError as error:
        remedy = "The result itself is kept in its folder."
        raise RunError(f"{name} can't be written: {reason(error)}.", remedy) from error
