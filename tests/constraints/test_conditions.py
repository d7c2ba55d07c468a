"""The weather and camera conditions: that each does what its name says, and that a search can use them."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

import dxonnx
from dxonnx.config import load_config
from dxonnx.config.condition_specs import CONDITION_SPECS
from dxonnx.config.kinds import SPECS
from dxonnx.constraints import CONSTRAINTS, build_constraint
from dxonnx.errors import ConfigError
from dxonnx.inputs.form import InputSpec
from dxonnx.streams import Streams
from dxonnx.tasks.boxes import moved
from tests.support import judge

KINDS = list(CONDITION_SPECS)
GREY = np.full((96, 128, 3), 128, np.uint8)
WEIGHED_CHANGES = {
    "fog": 1127569,
    "rain": 262168,
    "snow": 453074,
    "shadow": 443989,
    "glare": 436833,
    "motion_blur": 940357,
    "sensor_noise": 247276,
    "gamma": 622893,
    "low_resolution": 929513,
    "perspective": 1084377,
}


def photo(shape=(48, 64, 3)):
    """Blobs of colour with some grain."""
    rng = np.random.default_rng(0)
    blobs = ndimage.gaussian_filter(rng.normal(size=shape), (3, 3, 0))
    return np.uint8((128 + 50 * blobs / np.abs(blobs).mean() + rng.normal(0, 6, shape)).clip(0, 255))


def condition(kind, image, top=255, **settings):
    form = InputSpec("image", image.shape, image.dtype.name, 0, top, int(image.dtype.kind == "u"))
    return build_constraint(load_config({"constraints": [{kind: settings}]}).constraints[0], form)


def under(kind, image, severity, top=255, **variant):
    built = condition(kind, image, top)
    return built.drawn(image, built.at_severity(severity, np.random.default_rng(1)) | variant).astype(float)


@pytest.mark.parametrize("kind", KINDS)
def test_each_severity_changes_more_than_the_last(kind):
    changes = [np.abs(under(kind, photo(), severity) - photo()).mean() for severity in range(6)]
    assert changes[0] == 0 and (np.diff(changes) > 0).all()


@pytest.mark.parametrize("kind", KINDS)
def test_any_depth_gives_the_same_picture_and_any_shape_a_valid_one(kind):
    exact = under(kind, photo(), 3)
    assert np.abs(under(kind, photo() * np.uint16(257), 3, 65535) / 257 - exact).max() <= 0.51
    assert np.abs(under(kind, photo() / np.float32(255), 3, 1) * 255 - exact).max() <= 0.51
    for shape in ((1, 1, 3), (1, 40, 1), (9, 5, 2), (7, 7, 4)):
        drawn = under(kind, np.float32(photo(shape)), 5)
        assert drawn.shape == shape and 0 <= drawn.min() <= drawn.max() <= 255


@pytest.mark.parametrize("kind", ["fog", "rain", "snow", "shadow", "glare"])
def test_weather_looks_the_same_at_twice_the_resolution(kind):
    large = under(kind, GREY.repeat(2, axis=0).repeat(2, axis=1), 4).reshape(96, 2, 128, 2, 3).mean(axis=(1, 3))
    small = under(kind, GREY, 4)
    assert abs(large.mean() - small.mean()) < 4
    assert np.corrcoef(large[..., 0].ravel(), small[..., 0].ravel())[0, 1] > 0.8


def test_fog_lets_through_what_its_depth_says_and_less_at_the_top():
    through = (under("fog", 0 * GREY + 255, 3) - under("fog", 0 * GREY, 3)) / 255
    assert -np.log(through).mean() == pytest.approx(0.9, rel=0.2)
    assert through[:24].mean() < through[-24:].mean()


def test_rain_falls_in_steep_streaks_and_snow_in_flakes():
    def steepness(kind):
        picture = under(kind, 0 * GREY, 3)
        return np.abs(np.diff(picture, axis=1)).mean() / np.abs(np.diff(picture, axis=0)).mean()

    assert steepness("rain") > 2 > 1.5 > steepness("snow")


@pytest.mark.parametrize("pattern", [0, 1])
def test_a_shadow_darkens_one_part_by_its_darkness(pattern):
    left = under("shadow", GREY, 3, pattern=pattern)[..., 1] / 128
    assert (left.min(), left.max()) == (0.5, 1) and 0.25 < (left < 0.75).mean() < 0.6


def test_glare_is_white_where_its_witness_says_and_darkens_nothing():
    picture = under("glare", GREY // 4, 2, x=0.7, y=0.22)
    assert picture.min() >= 32
    y, x = ndimage.center_of_mass(picture.min(axis=2) > 245)
    assert (x / 128, y / 96) == pytest.approx((0.7, 0.22), abs=0.01)


def test_motion_blur_spreads_a_point_of_light_along_a_line():
    point = np.zeros((101, 101, 1))
    point[50, 50] = 1
    light = under("motion_blur", point, 5, 1, degrees=30)[..., 0] ** 2
    places = np.indices(light.shape).reshape(2, -1) - 50
    assert light.sum() == pytest.approx(1) and places @ light.ravel() == pytest.approx([0, 0], abs=1e-6)
    (across, along), axes = np.linalg.eigh(places * light.ravel() @ places.T)
    assert np.sqrt(12 * (along - across)) == pytest.approx(0.11 * 101, rel=0.03)
    assert np.degrees(np.arctan(-axes[0, 1] / axes[1, 1])) == pytest.approx(30, abs=1)


def test_sensor_noise_has_its_sigma_at_middle_grey():
    assert under("sensor_noise", GREY, 2).std() / 255 == pytest.approx(0.04, rel=0.05)


def test_jpeg_gamma_and_low_resolution_are_what_other_tools_give():
    file = io.BytesIO()
    Image.fromarray(photo()).save(file, "jpeg", quality=10)
    np.testing.assert_array_equal(under("jpeg", photo(), 4), Image.open(file))
    np.testing.assert_allclose(under("gamma", photo(), 5, tone="darker"), 255 * (photo() / 255) ** 3, atol=0.5)
    coarse = Image.fromarray(photo()).resize((16, 12), Image.BILINEAR).resize((64, 48), Image.BILINEAR)
    np.testing.assert_allclose(under("low_resolution", photo(), 4), coarse, atol=2)


@pytest.mark.parametrize("far", ["left", "top", "bottom right"])
def test_perspective_fills_the_frame_and_takes_boxes_where_their_objects_go(far):
    assert (under("perspective", GREY, 5, far=far) == 128).all()
    y, x = np.indices((300, 400)) + 0.5
    ellipse = np.uint8(255 * (np.hypot((x - 150) / 50, (y - 170) / 30) < 1))[..., None]
    rows, columns = np.nonzero(under("perspective", ellipse, 5, far=far)[..., 0] > 127)
    motion = condition("perspective", ellipse).motion({"severity": 5, "tilt": 26, "far": far})
    box = moved(np.array([[100 / 400, 140 / 300, 200 / 400, 200 / 300]]), motion)[0] * [400, 300, 400, 300]
    assert box == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1)


def test_the_far_side_of_a_perspective_is_the_smaller():
    stripe = np.zeros((100, 100, 1), np.uint8)
    stripe[40:60] = 255
    heights = under("perspective", stripe, 5, far="right").sum(axis=0)
    assert heights[0] > 1.3 * heights[-1]


def test_the_pictures_of_saved_findings_never_change():
    """A finding is drawn again to be checked, so a new look would void every run that has been kept."""
    weights = np.random.RandomState(0).rand(*GREY.shape)
    stripes = np.uint8(np.indices(GREY.shape).sum(axis=0) ** 2 % 256)
    first = {kind: condition(kind, stripes) for kind in KINDS if kind != "jpeg"}
    drawn = {kind: each.drawn(stripes, each.witness(stripes, np.array([27, 0]))) for kind, each in first.items()}
    sums = {kind: round((np.abs(picture - 1.0 * stripes) * weights).sum()) for kind, picture in drawn.items()}
    assert sums == pytest.approx(WEIGHED_CHANGES, rel=1e-4)


@pytest.mark.parametrize(
    ("claim", "fault"),
    [
        ({"severity": 4, "depth": 1.35}, "past the bound of 3"),
        ({"depth": 1.35}, "not that of severity 1"),
        ({"pattern": 99}, "has no"),
    ],
)
def test_a_witness_has_to_keep_to_the_bounds_even_where_the_picture_is_true_to_it(claim, fault):
    fog = condition("fog", photo())
    witness = {"severity": 1, "depth": 0.25, "pattern": 0} | claim
    assert fault in fog.check(photo(), fog.drawn(photo(), witness), witness)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"fog": {"max": 6}}, "max"),
        ({"jpeg": {"amounts": [10, 20, 30, 40, 50]}}, "mild to severe"),
        ({"rain": {"amounts": [0.1, 0.2]}}, "amounts"),
        ("fog+jepg", "Did you mean 'jpeg'"),
        ("fog+", "no constraint is named ''"),
    ],
)
def test_settings_that_make_no_sense_are_named(entry, message):
    with pytest.raises(ConfigError, match=message):
        load_config({"constraints": [entry]})


@pytest.mark.parametrize("name", ["snow", pytest.param("fog+jpeg", marks=pytest.mark.slow)])
def test_a_search_finds_shrinks_and_replays(name, cli, lenets, digits):
    config = {"constraints": [{kind: {"max": 5}} for kind in ("snow", "fog", "jpeg")]}
    arguments = {"config": config, "constraints": name, "steps": 64}
    first = dxonnx.fuzz(lenets, digits[0][:8], shrink=False, **arguments)
    run = dxonnx.fuzz(lenets, digits[0][:8], out="run", **arguments)
    lines = judge.findings("run", "generated")
    assert len(lines) >= 4 and not run.info.warnings
    assert sum(each.size for each in run.findings) < sum(each.size for each in first.findings)
    for line in lines:
        assert line["size"] == max(link["severity"] for link in line["move"].get("links", [line["move"]])) <= 5
        assert judge.split([judge.scorer(path)(judge.read("run", line["file"])) for path in lenets])
    cli("replay", "run", "--expect", "reproduced")
    picture = judge.read("run", lines[0]["file"]).copy()
    picture[0, 0] ^= 2
    np.save(Path("run", lines[0]["file"]), picture)
    assert "is not its seed under" in cli("replay", "run", "--expect", "reproduced", code=1).err


@pytest.mark.parametrize("name", ["glare", "jpeg", "rain+perspective+gamma"])
def test_a_resumed_run_gets_each_move_back_from_its_witness(name):
    form = InputSpec("image", (12, 14, 3), "uint8", 0, 255, 1)
    built = build_constraint(load_config({"constraints": [name]}).constraints[0], form)
    seeds = torch.tensor(photo(form.shape)).float().expand(5, *form.shape)
    for move in built.sample(seeds, Streams(torch.arange(5))):
        witness = json.loads(json.dumps(built.witness(seeds[0].numpy(), move.numpy())))
        assert torch.equal(next(built.moves_to(seeds[:1], built.apply(seeds[:1], move[None]), witness))[0], move)


def test_a_strategy_that_only_follows_gradients_finds_fog(lenets, digits):
    run = dxonnx.fuzz(lenets, digits[0][:8], constraints={"fog": {"max": 5}}, strategy="deepxplore", steps=20)
    assert len(run.findings) >= 4 and dxonnx.replay(run, expect="reproduced").passed


def test_a_run_of_a_users_own_fog_is_not_judged_by_the_built_in_one(monkeypatch, lenets, digits):
    class Fog(CONSTRAINTS["lighting"]):
        kind = "fog"
        Settings = dxonnx.ImageSpec

        def __init__(self, form, settings):
            dxonnx.Parametric.__init__(self, form, settings, 200, 10)

    with monkeypatch.context() as patch:
        for table in (CONSTRAINTS, SPECS):
            patch.setitem(table, "fog", None)
        dxonnx.register_constraint(Fog)
        dxonnx.fuzz(lenets, digits[0][:4], constraints="fog", out="run")
    assert "shift" in json.dumps(judge.findings("run", "generated"))
    assert dxonnx.replay("run", expect="reproduced").undecided
