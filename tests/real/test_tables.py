"""The paper's PDF and Android models. Each finding is read back and checked against the rules by plain code."""

import csv
import gzip
from decimal import Decimal

import numpy as np
import pytest

import dxonnx
from dxonnx.sample_models.recipe import CONFIGS
from tests.support import judge

pytestmark = pytest.mark.slow


def splits(paths, row, names):
    return judge.split([judge.scorer(path, np.asarray)([float(row[name]) for name in names]) for path in paths])


def test_android(data, tmp_path):
    lines = (data / "android/TUANDROMD.csv").read_text().splitlines()
    (tmp_path / "apps.csv").write_text("\n".join(dict.fromkeys(line for line in lines if line.strip(","))))
    paths = [data / f"android/app_c{number}.onnx" for number in (1, 2, 3)]
    run = dxonnx.fuzz(paths, "apps.csv", config=CONFIGS / "android.yaml", out="run")
    seeds = list(csv.DictReader((tmp_path / "apps.csv").read_text().splitlines()))
    names = [name for name in seeds[0] if name != "Label"]
    found = judge.findings("run", "generated")
    for line in found:
        row, seed = judge.read_row("run", line["file"]), seeds[line["seed_index"]]
        added = [name for name in row if row[name] != seed[name]]
        assert 0 < len(added) <= 5
        assert all((seed[name], row[name]) == ("0", "1") and not (name[0] == "L" and "/" in name) for name in added)
        assert [change["feature"] for change in line["changes"]] == added
        assert splits(paths, row, names)
    assert (len(seeds), run.info.totals.searched_seeds) == (662, 659)
    assert len(found) >= 512


def test_android_as_published(cli, data):
    paths = [data / f"android/app_c{number}.onnx" for number in (1, 2, 3)]
    info = cli("fuzz", *paths, "--seeds", data / "android/TUANDROMD.csv", "--steps", 2, "--json").json
    assert info["totals"]["seeds"] == 4464
    assert min(info["totals"]["accuracy"]) > 0.9


def test_pdf(data):
    features = {row["feature"]: row for row in csv.DictReader((data / "pdf/features.csv").read_text().splitlines())}
    rules = [
        {
            "match": name,
            "type": "integer" if row["type"] == "int" else "real",
            "may": row["may"],
            "min": float(row["train_min"]),
            "max": float(row["train_max"]),
            "within": 5,
        }
        for name, row in features.items()
    ]
    paths, source = [data / f"pdf/pdf_c{number}.onnx" for number in (1, 2, 3)], data / "pdf/test.csv.gz"
    run = dxonnx.fuzz(paths, source, constraints={"features": {"rules": rules}}, limit=500, out="run")
    seeds = list(csv.DictReader(gzip.decompress(source.read_bytes()).decode().splitlines()))
    found = judge.findings("run", "generated")
    for line in found:
        row, seed = judge.read_row("run", line["file"]), seeds[line["seed_index"]]
        for name, rule in features.items():
            before, after = Decimal(seed[name]), Decimal(row[name])
            if before != after:
                assert rule["may"] == "change" or (rule["may"] == "increase" and after > before)
                assert after == int(after) and abs(after - before) <= 5
                assert min(Decimal(rule["train_min"]), before) <= after <= max(Decimal(rule["train_max"]), before)
        assert splits(paths, row, [name for name in seed if name != "label"])
    assert run.info.totals.searched_seeds == 494
    assert len(found) >= 480


def test_the_built_in_pdf_rules_are_the_papers(data):
    paths = [data / f"pdf/pdf_c{number}.onnx" for number in (1, 2, 3)]
    run = dxonnx.fuzz(paths, data / "pdf/test.csv.gz", constraints="pdf", limit=60, from_class=1, to_class=0)
    may = {row["feature"]: row["may"] for row in csv.DictReader((data / "pdf/features.csv").read_text().splitlines())}
    built_in = {
        name: rule["may"] for rule in run.info.config["constraints"][0]["features"]["rules"] for name in rule["match"]
    }
    assert {name: built_in.get(name, "stay") for name in may} == may
    assert run.findings
    assert all(set(f.seed_predictions) == {1} and 0 in f.predictions for f in run.findings if f.origin == "generated")


@pytest.mark.parametrize(("rules", "least"), [("within5", 266), ("within5_three_changes", 239)])
def test_two_boosted_models_and_no_needless_change(data, rules, least):
    paths = [data / f"pdf/pdf_{name}.onnx" for name in ("xgb", "lgb")]
    run = dxonnx.fuzz(paths, data / "pdf/test.csv.gz", config=data / f"pdf/{rules}.yaml", limit=500, out="run")
    scorers = [judge.scorer(path, np.asarray, 1) for path in paths]

    def disagree(row, margin):
        leads = [np.diff(np.log(score([float(row[name]) for name in row if name != "label"]))) for score in scorers]
        return min(leads) < -margin and max(leads) > margin

    assert run.info.totals.findings >= least
    for line in judge.findings("run", "generated"):
        row, seed = (judge.read_row("run", line[key]) for key in ("file", "seed_file"))
        assert disagree(row, 0)
        assert not any(disagree(row | {name: seed[name]}, 0.001) for name in row if row[name] != seed[name])
