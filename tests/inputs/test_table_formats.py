"""Parquet, workbooks, JSON Lines and data frames, encodings, and findings as data frames."""

import gzip
import json
import re
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import dxonnx
from dxonnx.config import load_config
from dxonnx.config.settings import InputSettings
from dxonnx.errors import ConfigError, SeedError
from dxonnx.events import Caution
from dxonnx.inputs.form import InputRequirements
from dxonnx.inputs.reading import SeedReader
from dxonnx.inputs.tables import sources
from dxonnx.inputs.texts.codes import to_texts
from dxonnx.model_files.descriptions.label_lists import read_labels
from tests.support import builders

NEEDS = InputRequirements("m.onnx", feature_names=("town", "amount", "years"), text_features={"town": ("Bonn", "Łódź")})
FRAME = pd.DataFrame(
    {"town": ["Łódź", "Bonn", "Bonn"], "amount": [1.234, 1700000000123, -0.25], "years": [3, 0, 7], "label": [1, 0, 1]}
)
VALUES = [[1, 1.234, 3], [0, 1700000000123, 0], [0, -0.25, 7]]


def read(source, needs=NEEDS, limit=None, events=None, **given):
    return SeedReader(InputSettings(**given), needs, limit, ([] if events is None else events).append).read(source)


WRITERS = {
    "t.parquet": lambda name: FRAME.to_parquet(name),
    "categories.parquet": lambda name: FRAME.astype({"town": "category", "years": "Int8"}).to_parquet(name),
    "parts.parquet": lambda name: FRAME.assign(part=[0, 1, 1]).to_parquet(name, partition_cols=["part"]),
    "t.xlsx": lambda name: FRAME.to_excel(name, index=False),
    "offset.xlsx": lambda name: FRAME.to_excel(name, startrow=3, startcol=2),
    "t.jsonl": lambda name: FRAME.to_json(name, orient="records", lines=True),
    "t.jsonl.gz": lambda name: FRAME.to_json(name, orient="records", lines=True),
    "lines.txt": lambda name: FRAME.to_json(name, orient="records", lines=True),
    "list.json": lambda name: FRAME.to_json(name, orient="records", indent=2),
    "words.csv": lambda name: FRAME.rename(columns=str.title).to_csv(name, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_seeds(name):
    WRITERS[name](name)
    # The decimal mark is for numbers that are text, and must not touch those that are not.
    for decimal in (None, ",")[: 1 if name.endswith(".csv") else 2]:
        seeds = read(name, decimal=decimal)
        assert (seeds.values.tolist(), seeds.labels) == (VALUES, ["1", "0", "1"])
    assert read(name, limit=2).values.tolist() == VALUES[:2]


def test_an_arrow_table_is_read_by_its_names():
    assert read(pa.Table.from_pandas(FRAME.iloc[:, ::-1])).values.tolist() == VALUES


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.parquet", "a,b\n1,2\n", "can't be read as Parquet"),
        ("t.xlsx", "a,b\n1,2\n", "can't be read as a workbook"),
        ("t.jsonl", '{"years": 1}\n\n{"years": 2,}\n', "line 3: not valid JSON"),
        ("t.jsonl", '{"years": 1}\n7\n', "line 2: 7 is not an object"),
        ("t.jsonl", '{"town": "Bonn", "amount": [1], "years": 1}', r"row 1, column 'amount': '\[1\]' is not"),
        ("t.csv", 'town,amount,years,note\nBonn,1,2,"a\nb"\nBonn,x,2,\n', "row 3, column"),
        ("t.csv", 'town,amount,years,note\nBonn,1,2,a\nBonn,1,2,"b\nBonn,1,2,c\n', "row 3: a quote is never closed"),
        ("t.csv", "town,amount,years\nBonn,1,2\nBonn,1,2,,9\nBonn,1,2\n", "row 3: the row has 5 cells"),
        ("t.csv", "town,AMOUNT,Amount,years\nBonn,1,2,3\n", "two columns named 'amount'"),
    ],
    ids=range(9),
)
def test_faults_are_named_with_their_place(name, content, message):
    Path(name).write_text(content)
    with pytest.raises(SeedError, match=message):
        read(name)


def test_a_delimiter_at_the_end_of_each_row_shifts_no_column():
    """The header is then one cell short, as it is where R leaves out the name of its index."""
    needs = InputRequirements(feature_count=2, takes_missing=True)
    for rows, names in (("1,2,\n3,4,\n", ["row 2", "row 3"]), ("x,1,2\ny,3,4\n", ["x", "y"])):
        Path("t.csv").write_text(f"a,b\n{rows}")
        seeds = read("t.csv", needs)
        assert (seeds.values.tolist(), seeds.names) == ([[1, 2], [3, 4]], names)


def test_rows_of_uneven_width_keep_their_order():
    Path("t.csv").write_text('town,amount,years\nBonn,1,1,,\n \nBonn,2,2\ntown,amount,years\n "Bonn", "3",3,\nBonn,4,4')
    assert read("t.csv").values[:, 1].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("typed", ["-1 234.5", "-1\xa0234,5", "-1'234.50", "($1,234.50)", "1234.5-", "−1.234,5 €"])
def test_amounts_as_people_type_them(typed):
    Path("t.csv").write_text(f"town;amount;years\nBonn;{typed};１２\n")
    assert read("t.csv").values.tolist() == [[0, -1234.5, 12]]


def test_a_workbook_gives_its_largest_sheet_or_the_one_that_is_named():
    with pd.ExcelWriter("t.xlsx") as book:
        FRAME[2:].to_excel(book, sheet_name="Late", index=False)
        FRAME.to_excel(book, sheet_name="All", index=False)
    events = []
    assert len(read("t.xlsx", events=events)) == 3 and "'All' is read" in events[0].text
    assert read("t.xlsx", sheet="late").values.tolist() == VALUES[2:]
    with pytest.raises(SeedError, match=r"no sheet 'Lat'. Did you mean 'Late'"):
        read("t.xlsx", sheet="Lat")


def test_a_number_that_a_workbook_holds_as_text_is_not_guessed():
    book = openpyxl.Workbook()
    book.active.append(["town", "amount", "years"])
    book.active.append(["Bonn", "3.959", 2])
    book.save("t.xlsx")
    with pytest.raises(SeedError, match="decimals or thousands"):
        read("t.xlsx")


def workbook(*cells):
    book = openpyxl.Workbook()
    for row in (["town", "amount", "years", "note"], ["Bonn", 1, 2, "#REF!"], [], cells):
        book.active.append(row)
    book.save("t.xlsx")


WITH_GAPS = replace(NEEDS, takes_missing=True)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("Bonn", "#REF!", 2), "row 4, column 'amount': the formula gives the error #REF!"),
        (("#DIV/0!", 1, 2), "row 4, column 'town': the formula gives the error #DIV/0!"),
        (("Bonn", 1, "=B4*2"), "row 4, column 'years': the formula has no saved value"),
        (("=A2", "=B2", "=C2"), "row 4, column 'town': the formula has no saved value"),
    ],
)
def test_a_formula_without_a_value_is_no_missing_value(cells, message):
    workbook(*cells)
    with pytest.raises(SeedError, match=message):
        read("t.xlsx", WITH_GAPS)


def test_a_formula_gives_its_saved_value_unless_that_only_holds_the_place():
    def save(value, calculated):
        workbook("Bonn", "#N/A", "=B2*2")
        with zipfile.ZipFile("t.xlsx") as written, zipfile.ZipFile("saved.xlsx", "w") as saved:
            for name in written.namelist():
                content = re.sub(rb"<v ?/>|<v></v>", b"<v>%d</v>" % value, written.read(name))
                saved.writestr(name, content.replace(b'fullCalcOnLoad="1"', b"") if calculated else content)

    for value, calculated in ((0, True), (2, False)):
        save(value, calculated)
        assert np.array_equal(read("saved.xlsx", WITH_GAPS).values[1], [0, np.nan, value], equal_nan=True)
    save(0, calculated=False)
    with pytest.raises(SeedError, match="no saved value"):
        read("saved.xlsx", WITH_GAPS)


def test_a_partitioned_table_keeps_its_order_of_columns_or_asks_for_it():
    frame = pd.DataFrame({"a": [0.5, 1.5], "part": [7, 8], "c": [2.5, 3.5]})
    by_position = InputRequirements(feature_count=3)
    frame.to_parquet("pandas", partition_cols=["part"])
    assert read("pandas", by_position).values.tolist() == frame.to_numpy().tolist()
    parquet.write_to_dataset(pa.table(frame.to_dict("list")), "other", partition_cols=["part"])
    with pytest.raises(SeedError, match=r"partitioned by 'part'.*\n.*input.columns"):
        read("other", by_position)
    assert read("other", by_position, columns=("a", "part", "c")).values.tolist() == frame.to_numpy().tolist()


def test_svmlight_indexes_that_could_start_at_either_are_not_guessed():
    from sklearn.datasets import dump_svmlight_file

    rows = [[0, 1, 0, 2], [0, 0, 3, 0]]
    four = InputRequirements(feature_count=4)
    dump_svmlight_file(np.array(rows), [0, 1], "t.svm")
    with pytest.raises(SeedError, match="could start at 0 or at 1"):
        read("t.svm", four)
    assert read("t.svm", four, first_index=0).values.toarray().tolist() == rows
    for written in ({"comment": "mine"}, {"zero_based": False}):
        dump_svmlight_file(np.array(rows), [0, 1], "t.svm", **written)
        assert read("t.svm", four).values.toarray().tolist() == rows
    with pytest.raises(SeedError, match="don't start at 0"):
        read("t.svm", four, first_index=0)


def test_a_missing_library_is_named(monkeypatch):
    FRAME.to_excel("t.xlsx")
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(SeedError, match=r"dxonnx\[excel\]"):
        read("t.xlsx")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("name", ["t.csv.gz", "t.jsonl.gz"])
def test_a_limit_reads_only_the_start(name, encoding, monkeypatch):
    """The file's end is cut off, and each first try ends at another place in a row."""
    frame = pd.DataFrame({"town": "Łódź", "amount": range(5000), "years": 1, "note": "two\nlines"})
    text = frame.to_csv() if "csv" in name else frame.to_json(orient="records", lines=True, force_ascii=False)
    Path(name).write_bytes(gzip.compress(text.encode(encoding))[:-100])
    for first in range(600, 630):
        monkeypatch.setattr(sources, "_FIRST_BYTES", first)
        assert read(name, limit=22).values.tolist() == [[1, amount, 1] for amount in range(22)]
    with pytest.raises(SeedError, match="can't be read"):
        read(name)


def test_an_encoding_is_said_and_can_be_set():
    FRAME.to_csv("t.csv", encoding="cp1250")
    events = []
    assert read("t.csv", events=events, encoding="cp1250").values.tolist() == VALUES
    assert not any(isinstance(event, Caution) for event in events)
    # One such word is a near tie with Western European, and the models' categories show that to be wrong.
    with pytest.raises(SeedError, match="where the models know 'Łódź'"):
        read("t.csv")
    pd.concat([FRAME.assign(town="Łódź")] * 3).to_csv("t.csv", encoding="cp1250")
    assert read("t.csv", events=events).values[0].tolist() == VALUES[0]
    assert any(isinstance(e, Caution) and "Windows-1250, which gives 'Łódź'" in e.text for e in events)
    FRAME.to_csv("t.csv", encoding="utf-16")
    assert read("t.csv").values.tolist() == VALUES
    with pytest.raises(SeedError, match="not a text file in utf-8"):
        read("t.csv", encoding="utf8")
    with pytest.raises(ConfigError, match="expected an encoding"):
        load_config({"input": {"encoding": "ansi-ish"}})


def test_a_category_with_garbled_accents_is_refused():
    FRAME.replace("Łódź", "£ódŸ").to_csv("t.csv")
    with pytest.raises(SeedError, match=r"'£ódŸ' where the models know 'Łódź'.*\n.*encoding: "):
        read("t.csv")


SCRIPTS = {
    "cp1252": ("Zürich Köln Orléans", "Schöne Grüße aus Köln.", "El niño está aquí."),
    "cp1250": ("Łódź Kraków Gdańsk", "Zażółć gęślą jaźń.", "To był świetny film."),
    "cp1251": ("Москва Казань", "Это очень хороший фильм.", "Мне не понравилось."),
    "cp1253": ("Αθήνα Πάτρα", "Η ταινία ήταν πολύ καλή."),
    "cp1254": ("İstanbul Muğla Eskişehir", "Bu film çok güzeldi, teşekkürler.", "Işık ağır."),
    "cp1255": ("ירושלים חיפה", "הסרט היה טוב מאוד."),
    "cp1256": ("القاهرة دبي", "كان الفيلم جيدا جدا."),
    "cp874": ("กรุงเทพ เชียงใหม่", "หนังเรื่องนี้ดีมาก"),
    "shift_jis": ("東京 大阪", "この映画はとても良かった。"),
    "gbk": ("北京 上海", "这部电影非常好看。"),
    "big5": ("台北 高雄", "這部電影非常好看。"),
    "euc_kr": ("서울 부산", "이 영화는 정말 좋았어요."),
}


@pytest.mark.parametrize("encoding", SCRIPTS)
def test_each_scripts_code_page_is_read(encoding):
    towns, *sentences = SCRIPTS[encoding]
    Path("t.csv").write_text("a,label\n" + "".join(f"0.5,{town}\n" for town in towns.split()), encoding)
    assert read("t.csv", InputRequirements(feature_count=1)).labels == towns.split()
    Path("t.txt").write_text("\n".join(sentences), encoding)
    assert to_texts(read("t.txt", InputRequirements(takes_tokens=True)).values) == sentences


@pytest.mark.parametrize("word", ["España", "Ibáñez", "Genève", "Liège", "Perù", "£5", "½", "naïve"])
def test_one_western_accent_in_a_tiny_table_is_read_as_western(word):
    Path("t.csv").write_text(f"a,label\n0.5,{word}\n", "cp1252")
    assert read("t.csv", InputRequirements(feature_count=1)).labels == [word]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_down_a_file_decides_its_encoding(encoding):
    Path("t.csv").write_bytes(("a,label\n" + "1,plain\n" * 50_000 + "2,España\n").encode(encoding))
    assert read("t.csv", InputRequirements(feature_count=1)).labels[-1] == "España"


def test_a_config_pasted_from_a_web_page_or_saved_by_old_notepad():
    events = []
    Path("c.yaml").write_bytes("input:\n\xa0\xa0label:\xa0größe\n".encode("cp1252"))
    assert load_config("c.yaml", events.append).input.label == "größe"
    assert "Windows-1252" in events[0].text


NAMES = ["bad risk", "good, mostly", "café"]


@pytest.mark.parametrize(
    "content",
    [
        "bad risk\r\ngood, mostly\r\ncafé\r\n\r\n",
        'bad risk\n"good, mostly"\ncafé',
        "2 café\n0 bad risk\n1 good, mostly",
        'index,name\n0,bad risk\n1,"good, mostly"\n2,café',
        'bad risk, "good, mostly", café',
        json.dumps(NAMES, indent=1),
        json.dumps(dict(enumerate(NAMES))),
        json.dumps({name: NAMES.index(name) for name in sorted(NAMES)}),
    ],
    ids=range(8),
)
def test_every_form_of_labels_file_gives_the_same_names(content):
    Path("labels").write_bytes(content.encode("utf-8-sig"))
    assert list(read_labels(Path("labels"))) == NAMES


def test_the_code_page_of_labels_beside_a_model_is_said():
    Path("labels.txt").write_bytes("thé\ncafé".encode("cp1252"))
    events = []
    dxonnx.diff(builders.twins(3, 8, 2), builders.rows(5, 3), on_event=events.append)
    assert any(isinstance(event, Caution) and "gives 'thé'" in event.text for event in events)


def test_a_number_that_is_part_of_a_name_stays():
    Path("labels").write_text("0 stars\n1 star\n2 stars")
    assert read_labels(Path("labels")) == ("0 stars", "1 star", "2 stars")


def test_rules_match_a_header_in_another_letter_case():
    rng = np.random.default_rng(0)
    pd.DataFrame(rng.random((20, 3)), columns=["LOAN AMOUNT", "Age", "Debt"]).to_csv("t.csv", index=False)
    rules = {"rules": [{"match": "*", "may": "stay"}, {"match": ["loan_amount", "a*"], "may": "increase", "within": 9}]}
    run = dxonnx.fuzz(builders.twins(3, 8, 2), "t.csv", constraints={"features": rules}, steps=20)
    assert {change.feature for each in run.findings for change in each.changes or ()} == {"LOAN AMOUNT", "Age"}


def test_pyarrow_is_loaded_only_for_a_table():
    np.save("seeds.npy", np.random.default_rng(0).random((5, 3)))
    models = [str(path) for path in builders.twins(3, 8, 2)]
    code = f"import dxonnx, sys; dxonnx.diff({models}, 'seeds.npy'); sys.exit('pyarrow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture(scope="module")
def customers():
    rng = np.random.default_rng(0)
    count = 40
    columns = {
        "sex": pd.Categorical(rng.choice(["male", "female"], count), ["male", "female"]),
        "age": rng.integers(18, 70, count).astype("int16"),
        "rate": rng.random(count),
        "owner": rng.random(count) < 0.5,
        "branch": [f"{number:03d}" for number in range(count)],
        "since": pd.date_range("2020-01-01", periods=count, tz="Europe/Warsaw"),
        "label": rng.integers(2, size=count),
    }
    return pd.DataFrame(columns).set_axis(pd.Index([f"C{900 - row}" for row in range(count)], name="customer"))


@pytest.fixture(scope="module")
def pipelines(customers):
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    def fitted(rows):
        columns = make_column_transformer((OneHotEncoder(), ["sex"]), (StandardScaler(), ["age", "rate", "owner"]))
        features = customers[["sex", "age", "rate", "owner"]]
        return make_pipeline(columns, LogisticRegression()).fit(features[rows], customers.label[rows])

    return [fitted(slice(20)), fitted(slice(20, None))]


@pytest.mark.parametrize("form", ["frame", "t.parquet", "t.csv"])
def test_findings_go_straight_into_the_users_pipeline(form, customers, pipelines):
    seeds = own = customers
    if form == "t.parquet":
        customers.to_parquet(seeds := form)
    elif form == "t.csv":
        customers.rename_axis(None).to_csv(seeds := form)
        own = pd.read_csv(form, index_col=0, dtype={"branch": str})
    dxonnx.fuzz(pipelines, seeds, out="run", steps=10)
    run = dxonnx.open_run("run")
    found = run.to_frame()
    rows = [finding.seed_index for finding in run.findings]
    pd.testing.assert_frame_equal(run.to_frame(originals=True), own.iloc[rows], check_exact=False, rtol=1e-15)
    assert [finding.seed for finding in run.findings] == list(found.index) == list(own.index[rows])
    assert found.dtypes.equals(own.dtypes) and not found.equals(own.iloc[rows])
    assert (pipelines[0].predict(found) != pipelines[1].predict(found)).all()
    assert list(run.to_frame([]).columns) == list(own.columns)


def test_a_frame_keeps_a_value_that_its_column_could_not_hold():
    index = pd.MultiIndex.from_product([["a", "b"], range(10)], names=["bank", None])
    seeds = pd.DataFrame(np.random.default_rng(0).integers(3, size=(20, 3)), index)
    rules = {"rules": [{"match": "*", "type": "real", "may": "change", "within": 0.9}]}
    run = dxonnx.fuzz(builders.twins(3, 8, 2), seeds, constraints={"features": rules}, steps=20)
    found = run.to_frame()
    assert np.array_equal(found, [run.input(finding) for finding in run.findings]) and (found % 1).any(axis=None)
    assert list(found.columns) == [0, 1, 2]
    pd.testing.assert_index_equal(found.index, index[[finding.seed_index for finding in run.findings]])
