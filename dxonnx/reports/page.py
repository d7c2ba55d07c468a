"""HTML pages that stand alone: no request leaves them."""

import re
from functools import cache
from typing import Any

import jinja2

from dxonnx.reports import plots, summary
from dxonnx.reports.blame import assign_blame
from dxonnx.reports.blocks import percent
from dxonnx.reports.listing import listing
from dxonnx.reports.opening import opening
from dxonnx.reports.overview import by_model, class_pairs, model_pairs, overview
from dxonnx.reports.segments import Panel, run_panels
from dxonnx.reports.uncovered import uncovered_advice, uncovered_table
from dxonnx.runs.run import RunData
from dxonnx.text import amount, plain

_DRIFTING_LAYERS = 6
"""The fault is nearly always in one of the first few of the ranking."""
_HOW_JUDGED = "Every finding was judged on the unmodified model files, in the runtime named above."
_WHAT_A_NEURON_IS = (
    "Coverage follows DeepXplore: a neuron is one channel of a layer, averaged over space, and for nc each input's "
    "layer is first scaled to 0 to 1."
)


def _moment(created: str) -> str:
    return created.replace("T", " ").replace("+00:00", " UTC")


def _unquoted(text: str) -> str:
    """The terminal's backquotes around a command's name look like stray marks on a page."""
    return re.sub(r"`((?:dxonnx )?(?:diff|fuzz|repair))`", r"\1", text)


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
    environment.filters.update(amount=amount, percent=percent, count="{:,}".format, moment=_moment, unquoted=_unquoted)
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def html_report(run: RunData) -> str:
    info = run.info
    blame = assign_blame(run)
    tables = (summary.constraint_table(info), summary.model_table(info), class_pairs(run))
    coverage = Panel(table, _WHAT_A_NEURON_IS) if (table := summary.coverage_table(info)) else None
    uncovered = Panel(table, uncovered_advice(info) or "") if (table := uncovered_table(info)) else None
    return render(
        "report.html",
        info=info,
        opening=opening(run, blame),
        warnings=info.warnings,
        gates=summary.gate_table(info.gates),
        layers=summary.layer_panel(info, _DRIFTING_LAYERS),
        overview=overview(run, blame),
        size_charts=plots.size_charts(run),
        panels=run_panels(info),
        listing=listing(run, blame),
        blamed=f"Model that {blame.basis.value}" if by_model(blame) else None,
        tables=list(filter(None, tables)),
        figure_panels=list(filter(None, (coverage, uncovered))),
        pairs=model_pairs(run),
        charts=plots.other_charts(run),
        notes=[_HOW_JUDGED, *summary.details(info), *info.notes],
    )
