"""The files of a run's report: `report.html`, `summary.md` and the JUnit file."""

from collections.abc import Iterator
from pathlib import Path

from dxonnx.commands.fuzz.report import plots, summary
from dxonnx.commands.fuzz.report.blame import assign_blame
from dxonnx.commands.fuzz.report.listing import listing
from dxonnx.commands.fuzz.report.opening import opening, verdict
from dxonnx.commands.fuzz.report.overview import blames_some_models, class_pairs, model_pairs, overview
from dxonnx.commands.fuzz.report.proofs import proof_section
from dxonnx.junit import JUnitCase
from dxonnx.outputs import write_junit
from dxonnx.reports.gates import gate_case, gate_table
from dxonnx.reports.markdown import markdown
from dxonnx.reports.page import render
from dxonnx.reports.provenance import Provenance
from dxonnx.reports.segments import Panel
from dxonnx.runs.run import RunData
from dxonnx.runs.storage import REPORT, SUMMARY

_DRIFTING_LAYERS = 6
"""The fault is nearly always in one of the first few of the ranking."""
_HOW_JUDGED = "Every finding was judged on the unmodified model files, in the runtime named above."
_WHAT_A_NEURON_IS = (
    "Coverage follows DeepXplore: a neuron is one channel of a layer, averaged over space, and for nc each input's "
    "layer is first scaled to 0 to 1."
)


def write_reports(run: RunData, junit: Path | None = None) -> None:
    """Writes the summary and the page into the run's folder if it has one, and the JUnit file if one is named."""
    if run.folder is not None:
        run.storage.replace(SUMMARY, markdown(summary.summarise(run)).encode())
        run.storage.replace(REPORT, html_report(run).encode())
    if junit is not None:
        write_junit(junit, list(junit_cases(run)), run.info.timing.search_seconds)


def html_report(run: RunData) -> str:
    """Renders `report.html`."""
    info = run.info
    blame = assign_blame(run)
    tables = (summary.constraint_table(info), summary.model_table(info), class_pairs(run))
    coverage = Panel(table, _WHAT_A_NEURON_IS) if (table := summary.coverage_table(info)) else None
    uncovered = Panel(table, summary.uncovered_advice(info) or "") if (table := summary.uncovered_table(info)) else None
    return render(
        "report.html",
        name="fuzz",
        info=info,
        opening=opening(run, blame),
        warnings=info.warnings,
        gates=gate_table(info.gates),
        proofs=proof_section(run),
        layers=summary.layer_panel(info, _DRIFTING_LAYERS),
        overview=overview(run, blame),
        size_charts=plots.size_charts(run),
        panels=summary.run_panels(info),
        listing=listing(run, blame),
        blamed=f"Model that {blame.basis.value}" if blames_some_models(blame) else None,
        tables=list(filter(None, tables)),
        figure_panels=list(filter(None, (coverage, uncovered))),
        pairs=model_pairs(run),
        charts=plots.other_charts(run),
        provenance=Provenance.of_run(info, [_HOW_JUDGED, *summary.details(info), *info.notes]),
    )


def junit_cases(run: RunData) -> Iterator[JUnitCase]:
    """Yields a test case for the run, each constraint and each gate. Findings alone fail nothing."""
    info = run.info
    name = " against ".join(model.name for model in info.models)
    text = "\n".join([summary.stop_sentence(info), verdict(run, assign_blame(run)).text, summary.seed_sentence(info)])
    yield JUnitCase("run", name, text, "error" if info.unfinished else None)
    table = summary.constraint_table(info)
    # The row of untouched seeds is no constraint.
    for index, row in enumerate(table.rows[bool(info.totals.untouched_findings) :]):
        yield JUnitCase(
            "constraints", f"{index}: {row[0]}", ", ".join(map(": ".join, zip(table.header, row, strict=True)))
        )
    yield from map(gate_case, info.gates)
