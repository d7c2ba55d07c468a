"""One contract for every input type. Each is tried on the seeds that it takes from among these sources."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.sparse import csr_array

import dxonnx
from dxonnx.config import load_config, named_constraints
from dxonnx.config.settings import InputSettings
from dxonnx.constraints import CONSTRAINTS, build_constraint
from dxonnx.errors import ConfigError, RunError
from dxonnx.inputs import saving
from dxonnx.inputs.form import InputRequirements
from dxonnx.inputs.reading import SeedReader
from dxonnx.inputs.types import INPUT_TYPES, input_type
from dxonnx.model_files.reader import open_files
from dxonnx.models.random_seeds import random_seeds
from tests.constraints.test_constraints import assert_contract, build, takes
from tests.support import ROOT, builders
from tests.support.sound_models import clips
from tests.support.text_models import SUBSTITUTES, TEXTS, classifiers

COUNT = 8
PIXELS = np.random.default_rng(0).integers(0, 256, (COUNT, 12, 14, 3), np.uint8)
ROWS = builders.rows(COUNT, 6)
CUBES = builders.rows(COUNT, 20).reshape(COUNT, 4, 5)
FLAGS = np.eye(COUNT, 12) + np.eye(COUNT, 12, 3)


def image_files():
    Path("images").mkdir()
    for number, image in enumerate(PIXELS):
        Image.fromarray(image).save(f"images/{number}.png")
    return SeedReader().read("images")


def delimited(name, delimiter):
    np.savetxt(name, ROWS, delimiter=delimiter, header=delimiter.join("abcdef"), comments="")
    return SeedReader().read(name)


def feature_lists():
    Path("apps").mkdir()
    Path("words.txt").write_text("\n".join(f"f{place}" for place in range(12)))
    for number, row in enumerate(FLAGS):
        Path(f"apps/{number}").write_text("\n".join(f"f{place}" for place in np.flatnonzero(row)))
    return SeedReader(InputSettings(vocabulary="words.txt")).read("apps")


def with_a_second_input(values):
    return SeedReader(requirements=InputRequirements(input_names=("x", "side"))).read({"x": values, "side": ROWS})


SOURCES = {
    "image files": image_files,
    "channels first": lambda: SeedReader().read(PIXELS.transpose(0, 3, 1, 2)),
    "images and more": lambda: with_a_second_input(PIXELS),
    "csv": lambda: delimited("t.csv", ","),
    "tsv": lambda: delimited("t.tsv", "\t"),
    "rows": lambda: SeedReader().read(ROWS),
    "rows and more": lambda: with_a_second_input(ROWS),
    "sparse matrix": lambda: SeedReader().read(csr_array(FLAGS)),
    "feature lists": feature_lists,
    "texts": lambda: SeedReader(requirements=InputRequirements(takes_tokens=True)).read(TEXTS),
    "sounds": lambda: SeedReader().read(clips()),
    "cubes": lambda: SeedReader().read(CUBES),
    "cubes and more": lambda: with_a_second_input(CUBES),
}


@pytest.fixture(params=SOURCES)
def seeds(request):
    return SOURCES[request.param]()


def values_of(seeds):
    return seeds.take(np.arange(len(seeds)))


def flat_model(shape, jitter, path):
    ((weights, bias),) = builders.random_layers(int(np.prod(shape)), 3, jitter=jitter)
    nodes = [builders.node("Flatten", ["x"], ["flat"]), builders.node("Gemm", ["flat", "w", "b"], ["y"])]
    ports = [builders.port("x", ["N", *shape])], [builders.port("y", ["N", 3])]
    return builders.model(nodes, *ports, {"w": np.float32(weights), "b": np.float32(bias)}, path=path)


def test_every_format_of_every_input_type_has_a_source():
    forms = [read().form for read in SOURCES.values()]
    offered = {(name, format) for name, each in INPUT_TYPES.items() for format in each.formats}
    assert {(form.kind, form.saved_as["format"]) for form in forms} == offered


def test_input_types_load_without_torch():
    code = "import sys, dxonnx.inputs.types, dxonnx.constraints; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_saved_value_reads_back_equal_by_the_saved_form_alone(seeds):
    form = saving.form_from_json(json.loads(json.dumps(saving.form_to_json(seeds.form))))
    assert values_of(seeds).shape == (COUNT, *form.shape)
    for row, value in enumerate(values_of(seeds)):
        again, extras = saving.decode(saving.encode(value, seeds.form, seeds.extras_of(row)), form)
        np.testing.assert_array_equal(again, value, strict=True)
        assert again.dtype == form.dtype
        assert input_type(form).file_format.holds_other_inputs == np.array_equal(extras.get("side"), ROWS[row])


def test_a_damaged_file_or_form_is_refused(seeds):
    with pytest.raises(RunError, match="not an input of this run"):
        saving.decode(b"\xff junk", seeds.form)
    for damage in ({"kind": "smell"}, {"saved_as": {"format": "mp4"}}, {"shape": [0]}):
        with pytest.raises(ValueError):
            saving.form_from_json(saving.form_to_json(seeds.form) | damage)


def test_its_own_seeds_conform_unchanged_and_are_closest_to_themselves(seeds):
    inputs = input_type(seeds.form)
    values = values_of(seeds)
    np.testing.assert_array_equal(values_of(inputs.conform(seeds)), values)
    np.testing.assert_array_equal(values_of(inputs.align(seeds)), values)
    assert inputs.closeness(values, values[::-1].copy()).argmax(axis=1).tolist() == list(range(COUNT))[::-1]


def test_it_shows_a_change_in_the_ways_that_it_offers(seeds):
    inputs = input_type(seeds.form)
    seed, other = values_of(seeds)[:2]
    changes = inputs.changes(seed, other, (seed != other).reshape(-1))
    assert changes is None or sum(before != after for _, before, after in changes) == (seed != other).sum()
    if inputs.drawable:
        for picture in (inputs.draw(seed), inputs.draw_change(seed, other)):
            assert picture.shape[2] in (1, 3) and 0 <= picture.min() < picture.max() <= 255
        assert np.ptp(inputs.draw_change(seed, seed)) == 0


def test_what_it_writes_in_a_config_loads(seeds):
    inputs = input_type(seeds.form)
    starters = yaml.safe_load("\n".join(inputs.starter_constraints(json.dumps) or ["[]"]))
    config = load_config({"input": inputs.inferred_settings(InputSettings()), "constraints": starters})
    for entry in (*config.constraints, *named_constraints(inputs.default_constraints, load_config(None))):
        assert build_constraint(entry, seeds.form).describe()


@pytest.mark.parametrize("kind", CONSTRAINTS)
def test_every_constraint_keeps_its_contract_on_it_or_refuses_it(kind, seeds):
    if takes(kind, "sound") and seeds.form.sparse:
        with pytest.raises(ConfigError, match="takes a row for a time series"):
            build({kind: {}}, seeds)
    elif takes(kind, seeds.form.kind):
        assert assert_contract(build({kind: SUBSTITUTES if kind == "substitute" else {}}, seeds)[0], seeds, 0)
    else:
        with pytest.raises(ConfigError, match=f"{kind} needs .* the seeds are {seeds.form.kind}s"):
            build({kind: {}}, seeds)


@pytest.mark.parametrize("name", [name for name in INPUT_TYPES if name != "sound"])
def test_it_goes_through_a_search_a_replay_and_augment(name):
    seeds = next(seeds for read in SOURCES.values() if (seeds := read()).form.kind == name)
    inputs = input_type(seeds.form)
    models = [flat_model(seeds.form.shape, jitter, f"{jitter}.onnx") for jitter in (0, 0.6, -0.6)]
    models = classifiers() if inputs.tokenized else models
    form = random_seeds(open_files(models)[0], 2).form
    assert form.kind == name if inputs.tokenized else form.shape == seeds.form.shape
    labels = np.arange(COUNT) % (2 if inputs.tokenized else 3)
    run = dxonnx.fuzz(models, TEXTS if inputs.tokenized else values_of(seeds), labels=labels, steps=10, out="run")
    assert run.info.seeds.kind == name and run.findings
    assert dxonnx.replay(run, expect="reproduced").passed
    dxonnx.augment(run, out="data.npz")
    dxonnx.augment(run, out="data.csv")
    found = np.stack([run.input(finding) for finding in run.findings])
    if inputs.tokenized:
        reader = SeedReader(requirements=InputRequirements(takes_tokens=True))
        for source in ("data.npz", "data.csv"):
            assert [x[x > 0].tolist() for x in reader.read(source).values] == [x[x > 0].tolist() for x in found]
        return
    np.testing.assert_array_equal(np.load("data.npz")["x"], found)
    np.testing.assert_array_equal(
        np.loadtxt("data.csv", delimiter=",", skiprows=1, ndmin=2)[:, :-1], found.reshape(len(found), -1)
    )
