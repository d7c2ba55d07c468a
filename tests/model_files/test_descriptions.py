"""What a model says of itself: in its metadata, and in the files beside it."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import dxonnx
from dxonnx.config import load_config
from dxonnx.events import EventLog
from dxonnx.model_files.descriptions.base import IMAGENET_SCALE, Scale, Shaping
from dxonnx.model_files.descriptions.processors import PROCESSOR_DEFAULTS
from dxonnx.model_files.reader import open_file
from tests.support import builders
from tests.support.builders import node, port
from tests.support.sessions import load

NAMES = ["cat", "dog", "fox"]
FREE = ["N", "C", "H", "W"]
DOWN = {"crop_rounding": "down"}
PROCESSOR = {
    "size": {"shortest_edge": 12},
    "do_center_crop": True,
    "crop_size": {"height": 8, "width": 8},
    "resample": 3,
    "image_mean": [0.4, 0.5, 0.6],
    "image_std": [0.1, 0.2, 0.3],
}


def classifier(path="m/a.onnx", shape=FREE, order=(0, 1, 2), first="Identity", **metadata):
    kernel = np.float32(builders.rows(3, 3)).reshape(3, 3, 1, 1)[list(order)]
    nodes = [
        node(first, ["x"], ["in"]),
        node("Conv", ["in", "w"], ["maps"]),
        node("GlobalAveragePool", ["maps"], ["pooled"]),
        node("Flatten", ["pooled"], ["y"]),
    ]
    proto = builders.model(nodes, [port("x", shape)], [port("y", ["N", 3])], {"w": kernel})
    onnx.helper.set_model_props(proto, metadata)
    return builders.saved(proto, path)


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture
def photos():
    Path("seeds").mkdir()
    rng = np.random.default_rng(0)
    pictures = [Image.fromarray(np.uint8(rng.random((18, 27, 3)) * rng.integers(0, 256, 3))) for _ in range(12)]
    for place, picture in enumerate(pictures):
        picture.save(f"seeds/{place:02}.png")
    return pictures


def loaded(models, config=None, seeds="seeds"):
    events = EventLog(None)
    return load(models, seeds, load_config(config), events), events


def fed(session, place=0):
    return session.model_set.models[place].preprocessor(session.seeds.values, {})["x"]


@pytest.mark.parametrize("folder", ["m", "."])
def test_the_model_gets_what_its_processor_would_give(photos, folder):
    write(f"{folder}/preprocessor_config.json", PROCESSOR)
    write(f"{folder}/config.json", {"id2label": {"2": "fox", "0": "cat", "1": "dog"}})
    session, events = loaded(classifier())
    cropped = np.stack([np.asarray(each.resize((18, 12), Image.Resampling.BICUBIC))[2:10, 5:13] for each in photos])
    expected = (cropped / 255 - PROCESSOR["image_mean"]) / PROCESSOR["image_std"]
    assert np.allclose(fed(session), expected.transpose(0, 3, 1, 2), atol=1e-5)
    assert list(session.model_set.task.class_names) == NAMES
    assert not session.model_set.models[0].guessed and not events.warnings
    assert sum("preprocessor_config.json" in note for note in events.notes) == 2
    assert any("class names" in note and "config.json" in note for note in events.notes)


def test_the_config_beats_the_description(photos):
    write("m/preprocessor_config.json", PROCESSOR)
    write("m/labels.txt", "cat\ndog\nfox")
    config = {"input": {"resize": [18, 27]}, "models": {"default": {"divide": 2, "labels": ["a", "b", "c"]}}}
    session, events = loaded(classifier(), config)
    assert np.array_equal(fed(session), np.stack(photos).transpose(0, 3, 1, 2) / 2)
    assert list(session.model_set.task.class_names) == ["a", "b", "c"]
    assert not any(".json" in note or ".txt" in note for note in events.notes)


def test_a_run_needs_none_of_the_files_afterwards(photos):
    models = [classifier(first="Relu"), classifier("m/b.onnx", order=(1, 0, 2), first="Relu")]
    write("m/preprocessor_config.json", PROCESSOR)
    write("m/labels.txt", "cat\ndog\nfox")
    run = dxonnx.fuzz(models, "seeds", constraints="noise", steps=2, shrink=False, out="run")
    before = fed(loaded(models)[0])
    Path("m/preprocessor_config.json").unlink()
    Path("m/labels.txt").unlink()
    assert run.findings and dxonnx.replay("run").fixed == 0
    again, _ = loaded(models, {key: run.info.config[key] for key in ("input", "models")})
    assert np.array_equal(fed(again), before) and list(again.model_set.task.class_names) == NAMES
    write("m/preprocessor_config.json", PROCESSOR | {"image_mean": [9, 9, 9]})
    assert dxonnx.replay("run").fixed == 0


def test_the_same_names_in_another_order_are_the_same_model(photos):
    write("m/labels.txt", "cat\ndog\nfox")
    write("other/config.json", {"id2label": {0: "fox", 1: "cat", 2: "dog"}})
    assert dxonnx.diff([classifier(), classifier("other/b.onnx", order=(2, 0, 1))], "seeds").passed
    assert not dxonnx.diff([classifier(), classifier("other/b.onnx")], "seeds").passed


def test_names_that_differ_are_paired_by_position_with_a_warning(photos):
    write("m/labels.txt", "cat\ndog\nfox")
    write("other/labels.txt", "Katze\nHund\nFuchs")
    result = dxonnx.diff([classifier(), classifier("other/b.onnx")], "seeds")
    assert result.passed and any("by their position" in text for text in result.warnings)


def test_a_copy_without_the_files_is_fed_like_its_original(photos):
    write("m/preprocessor_config.json", PROCESSOR)
    session, _ = loaded([classifier(), classifier("far/away/b.onnx")])
    assert np.array_equal(fed(session, 0), fed(session, 1))


def test_files_are_looked_for_beside_a_link():
    write("snapshot/labels.txt", "cat\ndog\nfox")
    write("cache/blobs/labels.txt", "a\nb\nc")
    Path("snapshot/onnx").mkdir()
    Path("snapshot/onnx/model.onnx").symlink_to(classifier("cache/blobs/0f3a").resolve())
    assert open_file("snapshot/onnx/model.onnx").class_names == tuple(NAMES)


@pytest.mark.parametrize(
    ("given", "shaping", "scale"),
    [
        ({"size": 8, "image_mean": 0.5, "image_std": 0.5}, Shaping((8, 8)), Scale(255, (0.5,), (0.5,))),
        (
            {"size": {"height": 8, "width": 6}, "do_rescale": False, "resample": 0},
            Shaping((8, 6), None, "nearest"),
            Scale(1),
        ),
        ({"size": {"shortest_edge": 224}, "crop_pct": 0.875}, Shaping(256, (224, 224), **DOWN), Scale(255)),
        ({"size": {"shortest_edge": 384}, "crop_pct": 0.875}, Shaping((384, 384), (384, 384), **DOWN), Scale(255)),
        (
            {"size": 9, "crop_size": 8, "feature_extractor_type": "MobileNetV2FeatureExtractor"},
            Shaping(9, (8, 8), **DOWN),
            Scale(255, (0.5,), (0.5,)),
        ),
        (
            {"size": 800, "max_size": 1333, "feature_extractor_type": "DetrFeatureExtractor"},
            Shaping(800, within=(1333, 1333)),
            IMAGENET_SCALE,
        ),
        ({"size": 9, "crop_size": 8, "do_center_crop": False}, Shaping((9, 9)), Scale(255)),
        ({"size": 9, "do_resize": False, "do_flip_channel_order": True}, None, Scale(255, channels="bgr")),
        ({"rescale_factor": 1 / 127.5, "rescale_offset": True}, None, Scale(127.5, (1,))),
        ({"image_mean": [1, 2, 3], "image_std": [1, 1, 1], "do_normalize": False}, None, Scale(255)),
    ],
)
def test_the_forms_of_a_processor(given, shaping, scale):
    write("m/preprocessor_config.json", given)
    description = open_file(classifier()).description
    assert (description.shaping and description.shaping.value, description.scale.value) == (shaping, scale)


def test_timms_config():
    settings = {"input_size": [3, 224, 224], "crop_pct": 0.95, "interpolation": "bicubic", "mean": [0.5], "std": [0.2]}
    write("m/config.json", {"pretrained_cfg": settings, "label_names": NAMES})
    description = open_file(classifier()).description
    assert description.shaping.value == Shaping(235, (224, 224), "bicubic")
    assert (description.scale.value, description.class_names.value) == (Scale(255, (0.5,), (0.2,)), tuple(NAMES))


@pytest.mark.parametrize(
    ("given", "task"),
    [
        ({"architectures": ["ViTForImageClassification"]}, "classification"),
        ({"architectures": ["ViTForImageClassification"], "problem_type": "multi_label_classification"}, "multilabel"),
        ({"problem_type": "regression", "id2label": {i: f"LABEL_{i}" for i in range(3)}}, "regression"),
        ({"architectures": ["ViTModel"]}, None),
        ({"port": 8080}, None),
    ],
)
def test_the_stated_task(photos, given, task):
    write("m/config.json", given)
    session, events = loaded(classifier())
    assert session.files[0].stated_task == task and not events.warnings
    assert (session.model_set.task.name, session.model_set.task.choice.guessed) == (
        task or "classification",
        not task,
    )
    assert session.files[0].class_names is None


@pytest.mark.parametrize(
    "text", ["cat\r\ndog\r\nfox\r\n\r\n", "\ufeffcat\ndog\nfox", "0 cat\n1 dog\n2 fox", "2: fox\n0: cat\n1: dog"]
)
def test_the_forms_of_a_list_of_labels(text):
    Path("labels.txt").write_bytes(text.encode())
    assert open_file(classifier()).class_names == tuple(NAMES)


def test_ultralytics_metadata(photos):
    names = "{0: 'cat', 1: 'dog', 2: \"fox\"}"
    session, _ = loaded(classifier(task="classify", imgsz="[18, 18]", names=names))
    assert np.allclose(fed(session), np.stack(photos)[:, :, 4:22].transpose(0, 3, 1, 2) / 255)
    assert session.files[0].stated_task == "classification" and list(session.model_set.task.class_names) == NAMES


def test_yolov5s_classifier_is_cropped_and_takes_imagenets_scale(photos):
    session, _ = loaded(classifier(shape=["N", 3, 18, 18], stride="32", names=str(dict(enumerate(NAMES)))))
    expected = (np.stack(photos)[:, :, 4:22] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert np.allclose(fed(session), expected.transpose(0, 3, 1, 2), atol=1e-5)


@pytest.mark.parametrize(("shape", "size"), [(FREE, (12, 18)), (["N", 3, 8, 8], (8, 8))])
def test_detrs_edges_are_never_a_crop(photos, shape, size):
    write("m/preprocessor_config.json", {"size": {"shortest_edge": 16, "longest_edge": 18}})
    session, events = loaded(classifier(shape=shape))
    whole = np.stack([each.resize(size[::-1], Image.Resampling.BILINEAR) for each in photos])
    assert np.array_equal(session.seeds.values, whole) and not events.warnings


@pytest.mark.parametrize(
    ("kind", "given", "size"),
    [
        ("Yolos", {"size": {"shortest_edge": 40, "longest_edge": 99}}, (32, 48)),
        ("Mask2Former", {"size": {"shortest_edge": 40, "longest_edge": 99}}, (64, 64)),
        ("DPT", {"size": 42, "keep_aspect_ratio": True, "ensure_multiple_of": 14}, (28, 42)),
    ],
)
def test_sides_are_rounded_as_each_processor_does(photos, kind, given, size):
    write("m/preprocessor_config.json", given | {"image_processor_type": f"{kind}ImageProcessor"})
    assert loaded(classifier())[0].seeds.form.shape[:2] == size


SMALL_EDGES = {"shortest_edge": 40, "longest_edge": 52}
SAVED_PROCESSORS = [
    *((kind, {}) for kind in PROCESSOR_DEFAULTS if kind != "MobileViT"),
    ("MobileViT", {"size": 40, "crop_size": 32}),
    ("ConvNext", {"size": 32}),
    ("Detr", {"size": 40, "max_size": 52}),
    ("Detr", {"size": SMALL_EDGES, "pad_size": {"height": 64, "width": 60}}),
    ("RTDetr", {"size": {"max_height": 40, "max_width": 50}}),
    ("RTDetr", {"size": {"max_height": 40, "max_width": 40}, "do_pad": True, "pad_size": {"height": 40, "width": 40}}),
    ("CLIP", {"size": 40, "do_center_crop": False}),
    ("Yolos", {"size": {"shortest_edge": 60, "longest_edge": 90}}),
    ("Mask2Former", {"size": {"height": 40, "width": 50}, "size_divisor": 16}),
    ("MaskFormer", {"size": SMALL_EDGES, "size_divisor": 0}),
    ("DPT", {"size": 70, "keep_aspect_ratio": True, "ensure_multiple_of": 14}),
    ("DPT", {"size": 300, "keep_aspect_ratio": True}),
    ("DPT", {"size": 50, "ensure_multiple_of": 14}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "given"), SAVED_PROCESSORS, ids=str)
def test_the_tensor_is_that_of_transformers_own_processor(kind, given):
    transformers = pytest.importorskip("transformers")
    # A smooth picture, since the libraries' filters differ by a level or so.
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 5, 3), np.uint8))
    picture = picture.resize((192, 108), Image.Resampling.BICUBIC)
    picture.save("a.png")
    write("m/preprocessor_config.json", given | {"image_processor_type": f"{kind}ImageProcessor"})
    processor = getattr(transformers, f"{kind}ImageProcessor").from_pretrained("m")
    expected = processor(picture, return_tensors="pt")["pixel_values"].numpy()
    for _ in ("as written", "as saved, with every default"):
        ours = fed(loaded(classifier(), seeds="a.png")[0])
        assert ours.shape == expected.shape
        assert np.abs(ours - expected).mean() < np.ptp(expected) / 255 / 2
        processor.save_pretrained("m")


def test_metadata_is_never_run():
    file = open_file(classifier(task="classify", names="open('ran', 'w')"))
    assert not Path("ran").exists() and file.class_names is None and "`names`" in file.description.faults[0]


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ("NominalRange_0_255", lambda x: x),
        ("Normalized_1_1", lambda x: x / 127.5 - 1),
        ("NominalRange_16_235", lambda x: 16 + x * 219 / 255),
    ],
)
def test_onnxs_image_metadata(photos, levels, expected):
    session, _ = loaded(classifier(**{"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": levels}))
    assert np.allclose(fed(session), expected(np.float64(photos)[..., ::-1].transpose(0, 3, 1, 2)), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "content", "part"),
    [
        ("preprocessor_config.json", '{"size": 8, "image_mean": [0.5', "shaping"),
        ("preprocessor_config.json", "[" * 100_000, "shaping"),
        ("preprocessor_config.json", {"size": "8"}, "shaping"),
        ("preprocessor_config.json", {"size": 9}, "shaping"),
        ("preprocessor_config.json", {"size": 4, "crop_size": 8}, "shaping"),
        ("preprocessor_config.json", {"image_mean": [0.5] * 4, "image_std": [1] * 4}, "scale"),
        ("preprocessor_config.json", {"image_mean": 0.5, "image_std": 0}, "scale"),
        ("preprocessor_config.json", {"size": 8, "do_rescale": "false"}, "scale"),
        ("config.json", {"id2label": {"1": "a", "2": "b", "3": "c"}}, "class_names"),
        ("config.json", {"id2label": {"0": "a", "1": "b"}, "problem_type": "regression"}, "task"),
        ("config.json", {"architectures": ["SegformerForSemanticSegmentation"]}, "task"),
        ("config.json", [], "task"),
        ("labels.txt", "background\ncat\ndog\nfox", "class_names"),
        ("labels.txt", "", "class_names"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_damaged_or_does_not_fit_is_left_unused_with_a_warning(photos, name, content, part):
    write(f"m/{name}", content)
    session, events = loaded(classifier(shape=["N", 3, 8, 8]))
    assert getattr(session.files[0].description, part) is None
    assert any(name in text and "unused" in text for text in events.warnings)


def test_a_free_channel_axis_is_read_from_the_first_convolution(photos):
    assert fed(loaded(classifier())[0]).shape == (12, 3, 18, 27)


def test_arrays_of_the_final_size_are_not_cropped_again():
    write("m/preprocessor_config.json", PROCESSOR)
    pixels = np.random.default_rng(0).integers(0, 256, (5, 8, 8, 3), np.uint8)
    assert np.array_equal(loaded(classifier(), seeds=pixels)[0].seeds.values, pixels)


def test_a_copy_is_fed_as_its_own_description_says(photos):
    write("m/preprocessor_config.json", PROCESSOR)
    write("other/preprocessor_config.json", PROCESSOR | {"do_normalize": False})
    assert not dxonnx.diff([classifier(), classifier("other/b.onnx")], "seeds").passed


def test_a_replacement_keeps_its_own_order_of_names(photos):
    write("m/labels.txt", "cat\ndog\nfox")
    write("other/labels.txt", "fox\ncat\ndog")
    models = [classifier(), classifier("m/b.onnx", order=(2, 0, 1))]
    config = {"models": {"default": {"divide": 255}}}
    run = dxonnx.fuzz(models, "seeds", config=config, constraints="noise", steps=2, shrink=False)
    mended = classifier("other/b.onnx", order=(2, 0, 1), version="2")
    replay = dxonnx.replay(run, {"b.onnx": mended}, config=config)
    assert run.findings and replay.reproduced == 0


def test_names_are_counted_against_an_output_of_a_free_size(photos):
    write("m/labels.txt", "cat\ndog")
    proto = onnx.load(classifier())
    proto.graph.output[0].type.tensor_type.shape.dim[1].dim_param = "classes"
    session, events = loaded(builders.saved(proto, "m/a.onnx"))
    assert session.model_set.task.class_names is None and any("lists 2 classes" in text for text in events.warnings)


@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_boxes_and_pixels_are_compared_by_their_classes_names(photos, task):
    def make(order, names):
        rows = [0, 1, 2, 3, *(4 + place for place in order)] if task == "detection" else [4 + place for place in order]
        kernel = np.float32(np.vstack([5 * builders.rows(4, 3), 5 * np.eye(3)])).reshape(7, 3, 1, 1)[rows]
        shape = [len(rows), 64] if task == "detection" else [len(rows), 8, 8]
        nodes = [node("Conv", ["x", "w"], ["z"]), node("Sigmoid", ["z"], ["p"]), node("Reshape", ["p", "to"], ["y"])]
        tensors = {"w": kernel, "to": [-1, *shape]}
        proto = builders.model(nodes, [port("x", ["N", 3, 8, 8])], [port("y", ["N", *shape])], tensors)
        onnx.helper.set_model_props(proto, {"imgsz": "[8, 8]", "names": str(dict(enumerate(names)))})
        return proto

    original = make((0, 1, 2), NAMES)
    assert dxonnx.diff([original, make((2, 0, 1), ["fox", "cat", "dog"])], "seeds", task=task).passed
    assert not dxonnx.diff([original, make((0, 1, 2), ["fox", "cat", "dog"])], "seeds", task=task).passed
