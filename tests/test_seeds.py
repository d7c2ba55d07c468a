"""What holds for seeds of every input type: which are taken, how they are named, and what they tell of themselves."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from dxonnx.config.settings import InputSettings
from dxonnx.inputs.form import InputRequirements
from dxonnx.inputs.reading import SeedReader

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
