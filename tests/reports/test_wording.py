"""What the reports say of rows, bounds, several copies and their own making."""

import hashlib
import html
import shlex
from pathlib import Path

import numpy as np
import pandas
import pytest

import dxonnx
from dxonnx.inputs.form import InputSpec
from dxonnx.inputs.tables.features import observe
from dxonnx.reports.rows import row_values
from dxonnx.reports.segments import in_words
from dxonnx.runs.records import FeatureCondition
from tests.support import builders

COLUMNS = ["age", "income", "debt"]


def page(path):
    return html.unescape(Path(path).read_text())


@pytest.fixture
def table():
    return pandas.DataFrame(builders.rows(40, 3).round(2), columns=COLUMNS)


def test_a_spare_column_is_offered_as_the_label(cli, table):
    table.assign(risk=np.arange(40) % 2, customer_id=range(40)).to_csv("rows.csv", index=False)
    Path("c.yaml").write_text(f"input: {{columns: {COLUMNS}}}")
    job = ["fuzz", *builders.twins(3, 12, 2), "--seeds", "rows.csv", "--steps", 20, "--config", "c.yaml"]
    offer = "No model takes the column 'risk'. If it holds the labels, set `input: {label: risk}` in the config."
    for flags in (["--out", "without"], ["--verbose"]):
        shown = cli(*job, *flags)
        assert offer in shown.err and "risk" not in shown.out and "don't show which is right.\n" in shown.out
    assert "under features (changes to any of 3 columns): on " in shown.out
    assert "No model takes" in Path("without/summary.md").read_text()
    assert f"which is right. {offer}" in page("without/report.html") and "Add labels" not in page("without/report.html")
    Path("c.yaml").write_text(f"input: {{columns: {COLUMNS}, label: risk}}")
    assert "No model takes" not in cli(*job).err


def test_a_row_goes_by_its_number_in_a_sheet_and_by_its_index_in_a_frame(table):
    table.to_csv("rows.csv", index=False)
    models = builders.twins(3, 12, 2)
    for seeds, name in (("rows.csv", "row {row}"), (table, "index {index}")):
        (output,) = dxonnx.diff(models, seeds, cause_time=0, out="diff", overwrite=True).copies[0].outputs
        worst = output.worst_seeds[0]
        assert worst.seed == name.format(index=worst.seed_index, row=worst.seed_index + 2)
    assert f"income <b>{float(table.income[worst.seed_index])}</b>" in page("diff/report.html")


def test_a_wide_row_shows_what_is_not_zero():
    rows = np.zeros((1, 1000))
    rows[0, [3, 700]] = 2.5, np.nan
    form = InputSpec("table", (1000,), "float64", features=observe(rows, None))
    assert row_values(rows[0], form) == [("column 3", "2.5"), ("column 700", "missing"), ("the other 998 are", "0")]


def test_a_column_without_a_name_does_not_read_as_a_value():
    assert in_words(FeatureCondition(feature="0", above=-0.055, at_most=0.04)) == "-0.055 < column 0 <= 0.04"


def test_several_copies_get_one_short_headline_and_a_line_each(cli):
    original, other = builders.twins(6, 12, 3)
    np.save("rows.npy", builders.rows(60, 6))
    for name in ("same.onnx", "alike.onnx"):
        Path(name).write_bytes(original.read_bytes())
    job = ["--seeds", "rows.npy", "--cause-time", 0]
    lines = cli("diff", original, "same.onnx", other, *job, code=1).out.splitlines()
    assert lines[:3] == [
        "Failed: 1 of 2 copies is not the same model as m0.onnx, judged on 60 of 60 seeds.",
        "same.onnx is equal to m0.onnx, within float rounding.",
        "m1.onnx is not the same model as m0.onnx.",
    ]
    assert lines[3].startswith("m1.onnx's values differ from the original's")
    assert cli("diff", original, "same.onnx", "alike.onnx", *job).out.startswith("Passed: both copies are equal to m0")


def test_a_sweeps_cell_says_how_much_the_first_severity_changes(lenets, digits):
    result = dxonnx.sweep(lenets[:1], digits[0], conditions="fog", out="sweep")
    first = next(row for row in result.results if row.kept < 1)
    assert first.kept > result.results[-1].kept
    cell = f"{1 - result.results[-1].kept:.1%}<small>{1 - first.kept:.1%} at severity {first.severity}</small>"
    assert cell in page("sweep/report.html") and "Changed answers at severity 5" in page("sweep/report.html")


def test_a_sweeps_headline_is_the_figure_in_its_first_table(cli, lenets, digit_folder):
    job = ["sweep", lenets[0], "--seeds", digit_folder, "--condition", "fog"]
    for shown in (cli(*job).out, cli(*job, "--verbose").out):
        share = next(line for line in shown.splitlines() if line.startswith("fog ")).split()[-1]
        assert shown.startswith(f"Under fog: at severity 5, lenet1.onnx changes its answer on {share} of 30 seeds.")


def test_the_page_and_the_json_of_coverage_name_its_files(lenets, digit_folder):
    result = dxonnx.coverage(lenets[:1], digit_folder, limit=10, out="coverage").to_json()
    assert (result["models"][0]["path"], result["seeds"], result["available_seeds"]) == (str(lenets[0]), 10, 30)
    text = page("coverage/report.html")
    assert hashlib.sha256(lenets[0].read_bytes()).hexdigest() in text and " UTC</time>" in text
    assert f"Read 10 seeds, of 30, from {digit_folder}." in text


def test_coverage_offers_a_search_by_the_same_measure(cli, lenets, digit_folder):
    flags = ["--limit", "4", "--neuron-threshold", "0.75", "--batch-size", "2", "--device", "cpu"]
    lines = cli("coverage", lenets[0], "--seeds", digit_folder, *flags).out.splitlines()
    assert lines[0].startswith("Measured on 4 seeds, the coverage of lenet1.onnx by nc is ")
    _, *offered = shlex.split(lines[lines.index("To search for inputs that cover more:") + 1])
    assert offered[0] == "fuzz" and offered[4:] == [*flags, "--until-coverage", "1"]
    assert "With findings" in cli(*offered, "--steps", 2).out
    gated = dxonnx.coverage(lenets[0], digit_folder, limit=4, neuron_threshold=0.75, min_coverage=0.99)
    assert gated.blocks()[-1].command.endswith(" --min-coverage 0.99 --until-coverage 1")
