"""Sound files as seeds, and models that take them whole or as streams."""

import contextlib
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import dxonnx
from dxonnx.config import load_config
from dxonnx.config.settings import InputSettings
from dxonnx.errors import ConfigError, SeedError
from dxonnx.events import Progress, ignore
from dxonnx.inputs.form import InputRequirements
from dxonnx.inputs.reading import SeedReader
from dxonnx.inputs.sounds.clips import samples_of
from dxonnx.models.torch_model import TorchModel
from tests.constraints.test_constraints import assert_contract, build, walk
from tests.support import builders, judge
from tests.support.builders import node, port
from tests.support.sessions import load
from tests.support.sound_models import CONFIG, FRAME, RATE, clips, decisions, detector

KINDS = ["snr", "gain", "time_shift", "dropouts"]


def read(source, requirements=None, **settings):
    return SeedReader(InputSettings(**settings), requirements or InputRequirements()).read(source)


def recordings():
    return [soundfile.read(path)[0] for path in sorted(Path("clips").iterdir())]


def test_files_are_mixed_down_and_resampled():
    tone = np.sin(2 * np.pi * 440 * np.arange(44100) / 44100)
    soundfile.write("a.flac", np.stack([0.6 * tone, 0.2 * tone], axis=1), 44100, "PCM_24")
    (clip,) = read("a.flac", rate=16000).values
    np.testing.assert_allclose(
        clip[50:-50], 0.4 * np.sin(2 * np.pi * 440 * np.arange(16000) / 16000)[50:-50], atol=1e-3
    )


def test_a_long_recording_is_cut_and_loses_nothing():
    samples = np.arange(2500) / 2**15
    soundfile.write("a.wav", samples, 1000)
    for seeds in (read("a.wav", seconds=1), read("a.wav", InputRequirements(shape=(1, 1000)))):
        assert seeds.names == ["a.wav from 0 s", "a.wav from 1 s", "a.wav from 1.5 s"]
        np.testing.assert_array_equal(np.unique(seeds.values), samples)


def test_files_that_are_no_sound_are_named(monkeypatch):
    clips()
    Path("clips/junk.wav").write_bytes(b"RIFF junk")
    soundfile.write("clips/empty.wav", np.zeros(0), RATE)
    soundfile.write("clips/levels.wav", np.full(9, 3000.0), RATE, "FLOAT")
    seeds = read("clips")
    assert len(seeds) == 8 and [text.split()[0] for text in seeds.skipped] == ["empty.wav", "junk.wav", "levels.wav"]
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(SeedError, match="need the soundfile library"):
        read("clips")


@pytest.mark.parametrize("batch", ["N", 1, 3])
def test_each_model_carries_its_own_state_through_a_clip(batch):
    models = [detector(f"{name}.onnx", kept, batch=batch) for name, kept in (("a", 0.6), ("b", 0.6), ("c", 0.0))]
    result = dxonnx.diff(models, clips(), config=CONFIG, out="diff")
    right, forgetful = result.copies
    assert (right.grade, forgetful.grade) == ("equal", "different") and not result.warnings
    (output,) = forgetful.outputs
    shares = [np.mean(decisions(samples) == decisions(samples, kept=0)) for samples in recordings()]
    assert output.task == "activity" and output.by_pieces.agreement == pytest.approx(np.mean(shares), abs=1e-4)
    assert 'src="data:audio/wav' in Path("diff/report.html").read_text()


def test_a_frame_starts_with_its_context():
    nodes = [node("Slice", ["x", "zero", "one", "one"], ["first"]), node("Neg", ["first"], ["y"])]
    model = builders.model(nodes, [port("x", ["N", 6])], [port("y", ["N", 1])], {"zero": [0], "one": [1]})
    session = load(model, np.float32(np.arange(1, 11)), load_config({"input": {"frame": 4, "context": 2}}), ignore)
    assert session.model_set.sample_outputs[0][0].tolist() == [[0, -3, -7]]


@pytest.mark.parametrize(("kind", "batch"), [*((kind, "N") for kind in KINDS), ("snr", 1)])
def test_findings_are_sound_files_on_which_the_streams_differ(kind, batch):
    models = [detector("a.onnx", batch=batch), detector("b.onnx", bias=-3.08, batch=batch)]
    config = CONFIG | {"constraints": [{"snr": {"db": 15}}]}
    run = dxonnx.fuzz(models, clips(), config=config, constraints=kind, steps=8, shrink=kind == "dropouts", out="run")
    generated = [finding for finding in run.findings if finding.origin == "generated"]
    assert generated and [model.blocked_by for model in run.info.models] == [[], []]
    for finding in generated:
        samples, rate = soundfile.read(Path("run", finding.file))
        assert (rate, len(samples)) == (RATE, len(recordings()[finding.seed_index]))
        assert (decisions(samples) != decisions(samples, bias=-3.08)).any()
    assert dxonnx.replay("run", expect="reproduced").passed
    assert Path("run/report.html").read_text().count("<audio") >= 2


def test_a_model_with_a_state_needs_a_frame_unless_its_input_has_one():
    config = {"models": CONFIG["models"]}
    with pytest.raises(ConfigError, match="frame by frame"):
        dxonnx.diff([detector("a.onnx")] * 2, clips(), config=config)
    models = [detector("b.onnx", width=FRAME), detector("c.onnx", 0.0, width=FRAME)]
    assert dxonnx.diff(models, "clips", config=config).exit_code == 1


def test_a_streams_neurons_are_averaged_over_a_clips_own_frames():
    nodes = [node("Conv", ["x", "w"], ["c"]), node("Relu", ["c"], ["r"]), node("ReduceMax", ["r"], ["y"], axes=[1, 2])]
    weights = np.float32([[[1]], [[-1]]])
    model = builders.model(nodes, [port("x", ["N", 1, FRAME])], [port("y", ["N", 1, 1])], {"w": weights})
    session = load(model, clips(), load_config({"input": {"frame": FRAME}}), ignore)
    inputs = session.seeds.values
    stream = TorchModel(session.model_set.models[0], (inputs, {}), torch.device("cpu"))
    means = stream.activations(stream.tensor(inputs), {}).values(stream.layers[0]).mean(dim=(1, 3))
    whole_frames = [np.pad(samples, (0, -len(samples) % FRAME)) for samples in recordings()]
    np.testing.assert_allclose(means, [[x.clip(0).mean(), (-x).clip(0).mean()] for x in whole_frames], rtol=1e-4)


def test_a_lone_stream_is_not_blamed_for_following_a_shift():
    with pytest.raises(ConfigError, match="moves a stream's answers"):
        dxonnx.fuzz(detector("a.onnx"), clips(), config=CONFIG, constraints="time_shift", out="run")


def test_a_model_without_a_state_gets_whole_clips():
    models = builders.twins(1000, 8, 3)
    run = dxonnx.fuzz(models, clips(), config={"constraints": [{"snr": {"db": 5}}]}, steps=10, out="run")
    assert run.findings and dxonnx.replay("run", expect="reproduced").passed


def test_a_model_of_a_free_length_gets_each_clip_at_its_own():
    def level(factor):
        nodes = [node("Abs", ["x"], ["a"]), node("ReduceMean", ["a"], ["m"], axes=[1]), node("Mul", ["m", "k"], ["y"])]
        ports = [port("x", ["N", "T"])], [port("y", ["N", 1])]
        return builders.model(nodes, *ports, {"k": np.float32(factor)}, path=f"{factor}.onnx")

    session = load(level(1), clips(), load_config(None), ignore)
    expected = [np.abs(samples).mean() for samples in recordings()]
    np.testing.assert_allclose(session.model_set.sample_outputs[0][0][:, 0], expected, rtol=1e-5)
    config = {"oracle": {"regression": {"tolerance": 0.025}}}
    run = dxonnx.fuzz([level(1), level(1.1)], "clips", config=config, limit=3, steps=8, shrink=False, out="run")
    assert {finding.constraint for finding in run.findings} == {"gain"}
    assert dxonnx.replay("run", expect="reproduced").passed


def test_series_of_unlike_lengths_are_streamed_too():
    clips()
    series = [np.float32(samples) for samples in recordings()]
    models = [detector("a.onnx"), detector("b.onnx", bias=-3.08)]
    run = dxonnx.fuzz(models, series[:3], config=CONFIG, constraints="snr", steps=8, shrink=False, out="run")
    assert run.findings and dxonnx.replay("run", expect="reproduced").passed


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("source", ["streams", "channels first", "channels last"])
def test_series_moves_keep_the_contract_and_the_checks_can_fail(kind, source):
    waves = builders.rows(4, 180).reshape(4, 3, 60) * [[1], [100], [0.01]]
    sources = {"channels first": waves, "channels last": waves.transpose(0, 2, 1)}
    seeds = read(clips(), frame=FRAME) if source == "streams" else read(sources[source])
    constraint, _ = build({kind: {}}, seeds)
    assert assert_contract(constraint, seeds, 0) > len(seeds)
    for _, seed, found, witness in walk(constraint, seeds, 1):
        if source == "streams":
            assert len(samples_of(found)) == len(samples_of(seed))
        assert constraint.check(seed, np.where(np.isnan(seed), seed, 0.25), witness)


def searched_streams(count, **options):
    models = [detector("a.onnx"), detector("b.onnx", bias=-3.1)]
    seeds = "clips" if Path("clips").exists() else clips(count=count)
    return dxonnx.fuzz(models, seeds, config=CONFIG, constraints="snr", steps=6, shrink=False, **options)


def test_a_search_of_streams_resumes_after_an_interrupt():
    def interrupt(event):
        if isinstance(event, Progress) and any(Path("run").rglob("*.wav")):
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        searched_streams(8, out="run", batch_size=2, on_event=interrupt)
    before = len(judge.findings("run"))
    resumed = searched_streams(8, out="run", batch_size=2, resume=True)
    whole = searched_streams(8, batch_size=2)
    assert 0 < before < len(resumed.findings) == dxonnx.replay("run").reproduced
    assert {each.id for each in resumed.findings} == {each.id for each in whole.findings}


@pytest.mark.slow
def test_workers_find_in_streams_what_one_process_does():
    runs = [searched_streams(40, jobs=jobs, out=f"run{jobs}") for jobs in (1, 2)]
    assert runs[1].info.jobs == 2
    assert {each.id for each in runs[0].findings} == {each.id for each in runs[1].findings} != set()
    assert dxonnx.replay("run2").reproduced == len(runs[1].findings)
