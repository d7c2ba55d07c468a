"""What holds for seeds of every input type: which are taken, how they are named, and what they tell of themselves."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.sparse import csr_array

import dxonnx
from dxonnx.config.settings import InputSettings
from dxonnx.errors import SeedError
from dxonnx.inputs.form import InputRequirements
from dxonnx.inputs.reading import SeedReader
from dxonnx.inputs.tables import sources
from dxonnx.inputs.types import input_type
from tests.support import builders

TOKENS = InputRequirements(takes_tokens=True, has_tokenizers=True)
ANY_ROW = InputRequirements(takes_missing=True)


def read(source, requirements=ANY_ROW, limit=None, labels=None, **settings):
    return SeedReader(InputSettings(**settings), requirements, limit).read(source, labels)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def test_equal_rows_count_once_whatever_their_ids_and_labels(tmp_path):
    table = write(tmp_path / "rows.csv", "id,a,b,label\np,1,0,x\nq,2,,x\nr,1,-0,y\ns,2,,y\nt,0,1,y\n")
    assert read(table).distinct().tolist() == [0, 1, 4]


def test_seeds_differ_by_their_other_inputs_too():
    arrays = {"x": np.ones((3, 2, 2)), "mask": np.array([[1], [0], [1]])}
    assert read(arrays, InputRequirements(input_names=("x", "mask"))).distinct().tolist() == [0, 1]


def test_sparse_seeds_are_equal_in_any_order_and_with_stored_zeros(tmp_path):
    assert read(write(tmp_path / "a.svm", "0 0:1 2:5\n1 2:5 0:1 1:0\n0 0:5 2:1\n")).distinct().tolist() == [0, 2]
    assert read(csr_array(np.eye(3)[[0, 1, 0, 2]])).distinct().tolist() == [0, 1, 3]


def test_rows_without_a_text_are_counted_as_unreadable(tmp_path):
    seeds = read(write(tmp_path / "a.csv", "text,label\nfine film,1\n,0\n,1\nfine film,0\n"), TOKENS)
    assert (seeds.unreadable, seeds.distinct().tolist()) == (2, [0])


@pytest.mark.parametrize(
    ("settings", "unused"),
    [({}, ("Passage", "chinese")), ({"ignore": ("passage",)}, ("chinese",)), ({"text": "query"}, ())],
)
def test_other_columns_of_free_text_are_reported(tmp_path, settings, unused):
    rows = [
        "query,Passage,chinese,mood,date,link,label",
        "who won,The home team won it.,主队赢得了比赛,very good,Mon Apr 06 22:19:45 PDT 2009,http://a.b/c/d,it is so",
        "who lost,The guests lost again.,客队又输了一场,bad,Tue Apr 07 10:00:00 PDT 2009,http://a.b/e/f,it is not",
    ]
    assert read(write(tmp_path / "pairs.csv", "\n".join(rows)), TOKENS, **settings).unused_texts == unused


LABELS = [0] * 12 + [1] * 6 + [2] * 2
TAKEN = [0, 1, 2, 12, 13, 18]
"""What a limit of 6 takes: one of each label, and the rest in proportion."""
NUMBERS = np.column_stack([np.arange(20.0), np.ones(20)])
TABLE = pd.DataFrame({"a": NUMBERS[:, 0], "b": 1.0, "label": LABELS})
TEXTS = [f"text {chr(65 + row)}" for row in range(20)]


def class_folders(suffix, save):
    for row, label in enumerate(LABELS):
        Path("seeds", str(label)).mkdir(parents=True, exist_ok=True)
        save(Path("seeds", str(label), f"{row:02}{suffix}"), row)
    return "seeds"


def saved(name, save):
    save(name)
    return name


def picture(path, row):
    Image.new("L", (4, 4), row).save(path)


SORTED = {
    "images": lambda: {"source": class_folders(".png", picture)},
    "arrays": lambda: {"source": class_folders(".npy", lambda path, row: np.save(path, NUMBERS[[row]]))},
    "texts": lambda: {
        "source": class_folders(".txt", lambda path, row: path.write_text(TEXTS[row])),
        "requirements": TOKENS,
    },
    "feature lists": lambda: {
        "source": class_folders("", lambda path, row: path.write_text(TEXTS[row])),
        "vocabulary": str(write(Path("vocabulary"), "\n".join(TEXTS))),
    },
    "npz": lambda: {"source": saved("t.npz", lambda name: np.savez(name, x=NUMBERS, y=LABELS))},
    "csv": lambda: {"source": saved("t.csv", TABLE.to_csv)},
    "parquet": lambda: {"source": saved("t", lambda name: TABLE.to_parquet(name, partition_cols=["label"]))},
    "frame": lambda: {"source": TABLE},
    "text column": lambda: {"source": pd.DataFrame({"text": TEXTS, "label": LABELS}), "requirements": TOKENS},
    "svmlight": lambda: {"source": write(Path("t.svm"), "".join(f"{y} 0:{x}\n" for x, y in enumerate(LABELS)))},
    "array and labels": lambda: {"source": NUMBERS, "labels": LABELS},
    "frame and labels": lambda: {"source": TABLE[["a", "b"]], "labels": LABELS},
    "matrix and labels": lambda: {"source": csr_array(NUMBERS), "labels": LABELS},
    "texts and labels": lambda: {"source": TEXTS, "labels": LABELS, "requirements": TOKENS},
}


@pytest.mark.parametrize("kind", SORTED)
def test_a_limit_takes_from_every_label_of_sorted_seeds(kind, monkeypatch):
    monkeypatch.setattr(sources, "_ROWS_TO_TELL_ORDER", 3)
    given = SORTED[kind]()
    whole = read(**given).subset(np.array(TAKEN))
    seeds = read(**given, limit=6)
    assert (seeds.labels, seeds.names, seeds.available) == (list("000112"), whole.names, 20)
    assert np.array_equal(seeds.take(np.arange(6)), whole.take(np.arange(6)))


def test_a_limit_takes_the_first_of_seeds_that_are_not_sorted():
    for labels in ([0, 0, 0, 1, 2, 0, 1, 0, 2, 1] * 2, range(20)):
        assert read(TABLE.assign(label=labels), limit=3).values[:, 0].tolist() == [0, 1, 2]
        assert read(NUMBERS, limit=3, labels=labels).values[:, 0].tolist() == [0, 1, 2]
    assert read(NUMBERS, limit=3).values[:, 0].tolist() == [0, 1, 2]


def test_a_limit_takes_from_every_label_of_sorted_parts_that_were_joined():
    assert read(pd.concat([TABLE, TABLE]), limit=3).labels == list("012")


def test_a_file_that_cannot_be_read_leaves_the_limit_filled():
    write(Path(class_folders(".png", picture), "1", "12.png"), "no picture")
    seeds = read("seeds", limit=6)
    assert (len(seeds), set(seeds.labels), seeds.unreadable) == (6, set("012"), 1)


@pytest.mark.parametrize("source", [TABLE, TABLE.set_axis(range(100, 120)), "t.csv"], ids=["plain", "indexed", "csv"])
def test_rows_that_a_limit_took_keep_their_index(source):
    TABLE.to_csv("t.csv", index=False)
    seeds = read(source, limit=6)
    frame = input_type(seeds.form).as_frame(seeds, range(6))
    assert frame.index.tolist() == (TAKEN if isinstance(source, str) else source.index[TAKEN].tolist())


def test_a_stored_run_of_the_first_seeds_resumes_and_is_a_baseline():
    models = builders.twins(2, 8, 3)
    dxonnx.fuzz(models, TABLE[:6], steps=2, out="run")
    assert dxonnx.fuzz(models, TABLE, limit=6, steps=2, out="run", resume=True).info.seeds.count == 6
    assert dxonnx.fuzz(models, TABLE, limit=6, steps=2, baseline="run").info.gates


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("a,b\n1,2\n3,4\n", (2, 3)),
        ("1,2\n3,4\n", (1, 2)),
        ("Title\n\na,b\n1,2\n\n3,4\n", (4, 6)),
        ("sep=;\na;b\n1;2\n3;4\n", (2, 3)),
        ('a,"b\nin cm",label\n1,2,"x\ny"\n3,4,z\n', (2, 3)),
        (",a,b\n0,1,2\n1,3,4\n", (2, 3)),
    ],
    ids=range(6),
)
def test_rows_are_named_as_a_spreadsheet_shows_them(text, numbers):
    assert read(write(Path("t.csv"), text)).names == [f"row {number}" for number in numbers]
    with pytest.raises(SeedError, match=f"t.csv, row {numbers[1]}, column"):
        read(write(Path("t.csv"), text.replace("4", "four")), header=text[0] != "1")


@pytest.mark.parametrize(
    ("table", "labels"),
    [("sha256,family\nb,Plankton\n", "01"), ("file,label\na.txt,x\nb,y\n", "xy"), ("file,size\nb,3\n", "")],
)
def test_a_table_beside_feature_lists_labels_them(table, labels):
    for name in ("apps/a.txt", "apps/b.txt", "vocabulary"):
        write(Path(name), "camera")
    write(Path("any name.csv"), table)
    assert read("apps", vocabulary="vocabulary").labels == (list(labels) or None)


@pytest.mark.parametrize(("width", "white"), [(256, 255), (784, 255), (3072, 255), (100, None), (785, None)])
def test_rows_that_hold_a_square_of_levels_are_pixels(width, white):
    seeds = read(np.linspace(0, 255, 2 * width).round().reshape(2, width))
    assert input_type(seeds.form).white_level(model_takes_images=False) == white
