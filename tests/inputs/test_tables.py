"""Tables and sparse seeds, as people save them."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dxonnx
from dxonnx.config.settings import InputSettings
from dxonnx.errors import SeedError
from dxonnx.inputs import saving
from dxonnx.inputs.form import InputRequirements
from dxonnx.inputs.reading import SeedReader
from tests.support import builders, judge

CLEAN = "größe,count,flag,label\n1.5,1700000000123,1,a\n-0.25,3,0,b\n"
VALUES = [[1.5, 1700000000123, 1], [-0.25, 3, 0]]


def read(content, name="t.csv", requirements=None, **given):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return SeedReader(InputSettings(**given), requirements or InputRequirements("m.onnx", feature_count=3)).read(name)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n,,,\n\n"),
        "".join('"' + '","'.join(line.split(",")) + '"\n' for line in CLEAN.splitlines()),
        "Export of 3 May\n\n" + CLEAN,
        "Export of 3 May,,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "".join(f"{index},{line}\n" for index, line in zip(["", 0, 1], CLEAN.splitlines(), strict=True)),
        CLEAN.replace(",1,a", ",TRUE,a").replace(",0,b", ",FALSE,b"),
        CLEAN.replace("1700000000123", '"1,700,000,000,123"'),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
    ids=range(19),
)
def test_every_form_of_table_gives_the_same_seeds(content):
    seeds = read(content)
    assert (seeds.values.tolist(), seeds.labels) == (VALUES, ["a", "b"])
    assert seeds.form.features.names == ["größe", "count", "flag"]
    written = saving.encode(seeds.values[0], seeds.form, {name: x[0] for name, x in seeds.extras.items()})
    assert read(written, decimal=seeds.form.saved_as["decimal"]).values.tolist() == VALUES[:1]


def test_a_table_without_a_header():
    assert read("1.5,1700000000123,1\n-0.25,3,0\n").values.tolist() == VALUES


def test_a_row_of_totals_is_no_seed():
    assert read("id,a,b,c\nx,1,2,3\ny,4,5,6\nTotal,5,7,9\n").names == ["x", "y"]


def test_columns_are_matched_by_name():
    shuffled = "flag,label,größe,count\n1,a,1.5,1700000000123\n0,b,-0.25,3\n"
    assert read(shuffled.replace("count", "COUNT"), columns=("größe", "count", "flag")).values.tolist() == VALUES
    assert (
        read(shuffled, requirements=InputRequirements(feature_names=("größe", "count", "flag"))).values.tolist()
        == VALUES
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",3,", ",,"), r"row 3, column 'count': the cell is empty"),
        (CLEAN.replace(",3,", ",three,"), "row 3, column 'count': 'three' is not a number"),
        (CLEAN.replace(",3,", ","), "row 3: the row has 3 cells"),
        (CLEAN.replace("label", "verdict"), "takes 3 features.*4 columns.*\n.*label: verdict"),
        ("a;b;c\n1.234;2;3\n", "decimals or thousands"),
        ("a,b,c\n", "no rows"),
        ("a,b,label\n1,2,0\n", "'label' as a feature"),
        ("a,a,b\n1,2,0\n", "two columns named 'a'"),
        ("1,2x,3\n4,5,6\n7,8,9\n", "line 1, column 2"),
        (bytes(range(256)), "not a text file"),
        ("1," * 100_001 + "1\n", "limit of 100,000"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_is_named(content, message):
    with pytest.raises(SeedError, match=message):
        read(content)


@pytest.fixture
def apps():
    """Feature lists as Drebin has them, and two models on their vocabulary."""
    names = [f"{kind}::name {n}::x" for kind in ("permission", "api_call") for n in range(15)]
    rows = np.random.default_rng(0).random((25, 30)) < 0.2
    Path("apps").mkdir()
    for number, row in enumerate(rows):
        Path("apps", f"{number:02d}").write_text("".join(f"{name}\r\n" for name in np.array(names)[row]))
    Path("vocabulary.txt").write_text("\n".join(names))
    Path("c.yaml").write_text("input: {vocabulary: vocabulary.txt}\nconstraints: [drebin]")
    return names, rows, builders.twins(30, 16, 2)


def test_feature_lists_only_gain_manifest_features(apps):
    names, rows, models = apps
    run = dxonnx.fuzz(models, "apps", config="c.yaml", out="run", steps=60)
    assert run.form.sparse and len(judge.findings("run", "generated")) > 10
    for line in judge.findings("run", "generated"):
        listed = set(Path("run", line["file"]).read_text().splitlines())
        seed = set(np.array(names)[rows[line["seed_index"]]])
        assert listed > seed and all(name.startswith("permission::") for name in listed - seed)
        assert judge.split([judge.scorer(model, np.asarray)([name in listed for name in names]) for model in models])
    assert dxonnx.replay(run).fixed == 0


@pytest.mark.parametrize("zero_based", [True, False])
def test_svmlight_goes_in_and_out_as_scikit_learn_has_it(apps, zero_based):
    from sklearn.datasets import dump_svmlight_file, load_svmlight_file

    _, rows, models = apps
    dump_svmlight_file(rows * 1, np.arange(25) % 2, "a.svm", zero_based=zero_based)
    run = dxonnx.fuzz(models, "a.svm", out="run", steps=30)
    assert run.findings
    for finding in run.findings:
        x, y = load_svmlight_file(f"run/{finding.file}", n_features=30, zero_based=zero_based)
        assert np.array_equal(run.seed(finding), rows[finding.seed_index]) and y[0] == finding.seed_index % 2
        assert judge.split([judge.scorer(model, np.asarray)(x.toarray()) for model in models])


PIECES = st.lists(st.sampled_from([*'1,;\t":#.- \n\r\0é', "0:1", "3:nan", "9" * 12, "a", "qid:", "1e999"]), max_size=30)


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(PIECES.map("".join) | st.binary(max_size=30), st.sampled_from(["t.csv", "t.svm", "t.txt", "lists/app"]))
def test_any_bytes_are_seeds_or_get_a_clear_error(content, name):
    Path("lists").mkdir(exist_ok=True)
    Path("vocabulary").write_text("a\n1\né")
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    given = InputSettings(vocabulary="vocabulary" if "/" in name else None)
    try:
        seeds = SeedReader(given, InputRequirements(feature_count=3)).read(name.split("/")[0])
    except SeedError as error:
        assert name.split("/")[0] in error.problem
    else:
        assert np.isfinite(seeds.take(np.arange(len(seeds)))).all() and seeds.form.shape == (3,)
