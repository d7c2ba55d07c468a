"""HTML pages that stand alone: no request leaves them."""

from functools import cache
from typing import Any

import jinja2

from dxonnx.reports import plots, summary
from dxonnx.reports.blame import assign_blame
from dxonnx.reports.blocks import percent
from dxonnx.reports.cards import sections
from dxonnx.reports.opening import opening
from dxonnx.reports.segments import run_panels
from dxonnx.reports.uncovered import uncovered_advice, uncovered_table
from dxonnx.runs.groups import grouped
from dxonnx.runs.run import RunData
from dxonnx.text import amount, plain

_DRIFTING_LAYERS = 8
"""The fault is nearly always in one of the first few of the ranking."""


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
    environment.filters.update(amount=amount, percent=percent, count="{:,}".format)
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def html_report(run: RunData) -> str:
    info = run.info
    blame = assign_blame(run)
    lead = opening(run, blame)
    uncovered = uncovered_table(info)
    tables = (
        summary.constraint_table(info),
        summary.model_table(info),
        summary.margin_table(info),
        summary.coverage_table(info),
        uncovered,
    )
    return render(
        "report.html",
        info=info,
        verdict=lead.verdict,
        sentences=[*lead.sentences, *lead.caveats, *summary.details(info)],
        gates=summary.gate_table(info.gates),
        tables=list(filter(None, tables)),
        panels=run_panels(info),
        uncovered=uncovered,
        advice=uncovered_advice(info),
        charts=plots.charts(run),
        grid=plots.disagreements(run) if info.models[1:] and run.findings else None,
        drift=[(e.layer, e.drift, e.jump) for e in info.layer_drift[:_DRIFTING_LAYERS]],
        sections=sections(run),
        group_count=len(grouped(run.findings, run.task)),
    )


def notebook_view(run: RunData) -> str:
    return render("notebook.html", blocks=summary.summarise(run))
