"""A result's first sentences are true, and the commands that they offer run."""

import re
import shlex
import shutil
import statistics
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_node
from onnxruntime.transformers.float16 import convert_float_to_float16

import dxonnx
from dxonnx.commands.diff import report as diff
from dxonnx.commands.fuzz.report.advice import _audit_step
from dxonnx.commands.fuzz.report.blame import assign_blame
from dxonnx.commands.fuzz.report.listing import telling_findings
from dxonnx.commands.fuzz.report.opening import opening
from dxonnx.commands.fuzz.report.overview import overview
from dxonnx.commands.sweep import report as sweep
from dxonnx.config.kinds import SPECS
from dxonnx.constraints import CONSTRAINTS
from dxonnx.reports.blocks import measure
from dxonnx.runtimes import RUNTIMES
from dxonnx.runtimes.reference import ReferenceRuntime
from dxonnx.tasks import TASKS
from tests.reports.test_reports import Page, rendered
from tests.support import FIXTURES, builders, judge
from tests.support.task_examples import example

AS_CLASSES = {"constraints": {"noise": {"linf": 1}}, "task": "classification"}


def opening_of(run):
    return opening(run, assign_blame(run))


def words(lead):
    return " ".join([lead.verdict.text, *lead.sentences, *lead.caveats])


def follow(cli, step, code=0):
    """Runs a step's command, and gives what it printed."""
    name, *arguments = shlex.split(step.command)
    assert name == "dxonnx"
    return cli(*arguments, code=code).out


def in_python(step, **names):
    return eval(step.command, {"dxonnx": dxonnx, **names})


def test_the_weak_model_and_its_change_are_those_of_the_findings_file(digit_run):
    lines = judge.findings(digit_run.folder)
    names = [model.name for model in digit_run.info.models]
    wrong = Counter(names[m] for line in lines for m, said in enumerate(line["predictions"]) if said != line["label"])
    (weak, count), *_ = wrong.most_common()
    own = [line for line in lines if line["predictions"][names.index(weak)] != line["label"] and line["constraint"]]
    (constraint, seeds), *_ = Counter(line["constraint"] for line in own).most_common()
    sizes = [line["size"] for line in own if line["constraint"] == constraint]
    text = words(opening_of(digit_run))
    assert f"The first to give way is most often {weak}." in text and f"{weak} is wrong in {count} findings" in text
    assert "weak one" not in text, "it is as accurate as the others"
    assert f"{len(lines)} findings:" in text and f"{weak} fails most often under {constraint} " in text
    assert f"on {seeds} of {digit_run.info.totals.searched_seeds} seeds" in text
    assert f"median change of {statistics.median(sizes):g} " in text and f"as little as {min(sizes):g} " in text
    grid = overview(digit_run, assign_blame(digit_run))
    assert dict(grid.rows)[constraint][names.index(weak)].detail.startswith(f"{seeds} of ")
    assert "stops at the first model to give way" in grid.remark


def test_the_terminal_the_summary_and_the_page_open_alike(cli, digit_run):
    shutil.copytree(digit_run.folder, "run")
    terminal = cli("report", "run").out
    lead = opening_of(dxonnx.open_run("run"))
    assert terminal.startswith(lead.verdict.text) and "split" not in terminal
    for shown in (terminal, rendered("run/summary.md").text, Page(Path("run/report.html").read_text()).text):
        assert all(text in shown for text in [lead.verdict.text, *lead.sentences, *lead.caveats])
        assert all(step.command in shown for step in lead.steps)
    again, *_, new_version = lead.steps
    assert "1 of 1 findings reproduce" in follow(cli, again)
    shutil.copy(digit_run.info.models[2].path, "NEW.onnx")
    assert "a new file" in follow(cli, new_version)


def test_the_telling_findings_are_of_different_seeds_and_start_with_a_smallest(digit_run):
    telling = telling_findings(digit_run)
    assert len({finding.seed_index for _, finding in telling}) == 6
    for reason, finding in telling:
        least = min(each.size for each in digit_run.findings if each.constraint == finding.constraint)
        assert finding.size == least or not reason.startswith("The smallest")
    assert telling[0][0].startswith("The smallest")


@pytest.mark.parametrize("right", [slice(None, None, 2), slice(1, None, 2), slice(0)], ids=["even", "odd", "none"])
def test_the_telling_changes_are_of_seeds_that_the_models_got_right_if_there_are_any(right):
    models, seeds = builders.twins(6, 12, 3), builders.rows(60, 6)
    answers = onnxruntime.InferenceSession(models[0]).run(None, {"x": np.float32(seeds)})[0].argmax(axis=1)
    labels = (answers + 1) % 3
    labels[right] = answers[right]
    run = dxonnx.fuzz(models, seeds, labels=labels.tolist(), steps=20, **AS_CLASSES)
    changes = [finding for reason, finding in telling_findings(run) if " change under " in reason or "small" in reason]
    assert len(changes) >= 4
    assert {finding.seed_predictions[0] == finding.label for finding in changes} == {any(labels == answers)}


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("task", TASKS)
def test_every_task_counts_one_way_and_blames_no_model_without_cause(cli, task, alone):
    protos, options = example(task)
    models = [builders.saved(proto, f"m{place}.onnx") for place, proto in enumerate(protos[: 2 - alone])]
    run = dxonnx.fuzz(models, **options, steps=40, shrink=False, out="run")
    lines = judge.findings("run")
    lead = opening_of(run)
    text = words(lead)
    assert f"{len(lines)} findings:" in text and f"All findings ({len(lines)})" in Path("run/report.html").read_text()
    assert f"{len({line['seed_index'] for line in lines})} of 24 seeds" in lead.verdict.text
    assert "weak" not in text and ("disagree" in text) != alone == ("which is right" not in text)
    if task in ("classification", "regression", "multilabel", "embedding"):
        assert ("For example, " in text) == (task != "embedding")
    assert "With only 24 seeds" in text and f"{len(lines)} findings from 24 seeds" in repr(run)
    if task == "custom":
        assert in_python(lead.steps[0]).reproduced == 1 and all(not s.command.startswith("dxonnx ") for s in lead.steps)
    else:
        assert "1 of 1 findings reproduce" in follow(cli, lead.steps[0])


@pytest.mark.parametrize("name", ["-a b.onnx", "epoch=3.onnx"])
def test_a_new_version_can_be_replayed_whatever_the_old_ones_name(cli, name):
    weak, strong = builders.twins(4, 8, 3)
    others = [shutil.copy(strong, each) for each in ("-x.onnx", "lr=1.onnx")]
    shutil.copy(strong, "NEW.onnx")
    seeds = builders.rows(200, 4)
    run = dxonnx.fuzz([others[0], shutil.copy(weak, name), others[1]], seeds, steps=1, out="run", **AS_CLASSES)
    assert follow(cli, opening_of(run).steps[-1]).startswith(f"0 of {len(run.findings)} findings reproduce")


def test_models_in_memory_are_replayed_in_python():
    models = [onnx.load(path) for path in builders.twins(4, 8, 3)]
    run = dxonnx.fuzz(models, builders.rows(12, 4), steps=8, out="run", **AS_CLASSES)
    assert in_python(opening_of(run).steps[0], models=models).reproduced == 1


def test_a_runtime_of_ones_own_is_replayed_in_python(monkeypatch):
    monkeypatch.setitem(RUNTIMES, "mine", type("Mine", (ReferenceRuntime,), {"name": "mine"}))
    first, second = builders.twins(4, 8, 3)
    np.save("x.npy", builders.rows(12, 4))
    own, built_in = (
        opening_of(dxonnx.fuzz([first, f"{second}@{name}"], "x.npy", steps=8, out=name, **AS_CLASSES)).steps
        for name in ("mine", "reference")
    )
    assert in_python(own[0]).reproduced == 1 and not any(step.command.startswith("dxonnx ") for step in own)
    assert built_in[0].command.startswith("dxonnx replay")
    assert not diff.opening(dxonnx.diff([first, f"{first}@mine"], "x.npy")).steps


def test_diff_offers_no_command_line_for_a_task_of_ones_own():
    model, _ = builders.twins(4, 8, 3)
    np.save("x.npy", builders.rows(12, 4))
    models = [model, shutil.copy(model, "copy.onnx")]
    assert diff.opening(dxonnx.diff(models, "x.npy")).steps
    assert not diff.opening(dxonnx.diff(models, "x.npy", task="total")).steps


def test_repair_is_offered_only_flags_that_it_has(cli):
    model, _ = builders.twins(4, 8, 3)
    onnx.save(convert_float_to_float16(onnx.load(model), keep_io_types=True), "half.onnx")
    np.save("x.npy", builders.rows(40, 4))
    (step,) = diff.opening(dxonnx.diff([model, "half.onnx"], "x.npy", tolerance=1e-5, allow_code=True)).steps
    assert "--tolerance" in step.command and follow(cli, step).startswith("Repaired")


def test_near_twins_get_a_caveat_and_diff_but_no_weak_one(cli, lenets, digit_folder):
    copy = builders.with_weights(lenets[2], lambda _, x: np.round(x * 60) / 60 if x.ndim > 1 else x, "copy.onnx")
    Path("c.yaml").write_text("models: {default: {divide: 255}}")
    run = dxonnx.fuzz([lenets[2], copy], digit_folder, config="c.yaml", constraints="occlusion", steps=30, out="run")
    lead = opening_of(run)
    assert lead.steps[1].command.endswith(" --config c.yaml")
    assert run.finding_rate > 0.5 and "near twins" in lead.caveats[0] and "give way" not in lead.verdict.text
    assert follow(cli, lead.steps[1], code=1).startswith("Failed: copy.onnx is not the same model as lenet5.onnx")


def test_twins_that_disagree_untouched_are_not_excused(lenets, digit_folder):
    copy = builders.with_weights(lenets[2], lambda _, x: np.round(x * 60) / 60 if x.ndim > 1 else x, "copy.onnx")
    run = dxonnx.fuzz([lenets[2], copy], digit_folder, constraints="occlusion", steps=30, shrink=False)
    assert "near twins, and" in words(opening_of(run))
    run.info.totals.split_seeds = 15
    assert "near twins, and" not in words(opening_of(run))


def test_a_verdict_is_offered_on_all_the_seeds_whatever_the_search_took(lenets, digit_folder):
    run = dxonnx.fuzz([lenets[2], shutil.copy(lenets[2], "b.onnx")], digit_folder, steps=1, limit=4)
    (step,) = _audit_step(run.info)
    assert step.command.startswith("dxonnx audit b.onnx --seeds ") and "--limit" not in step.command


def test_an_audit_is_offered_under_the_constraints_of_the_search(lenets, digit_folder):
    run = dxonnx.fuzz(lenets[:2], digit_folder, constraints=["lighting", "blur"], steps=1, limit=4)
    (step,) = _audit_step(run.info)
    assert " --constraint lighting --constraint blur --against " in step.command


def test_no_command_is_offered_that_would_read_a_column_of_labels_as_a_feature():
    model, _ = builders.twins(4, 8, 3)
    rows = np.column_stack([builders.rows(12, 4), np.arange(12) % 3])
    np.savetxt("x.csv", rows, "%g", ",", header="a,b,c,d,kind", comments="")
    result = dxonnx.diff([model, shutil.copy(model, "copy.onnx")], "x.csv", labels="kind")
    assert result.passed and not diff.opening(result).steps


def test_an_example_of_amounts_gives_each_models_own():
    protos, options = example("regression")
    models = [builders.saved(proto, f"m{index}.onnx") for index, proto in enumerate(protos)]
    run = dxonnx.fuzz(models, **options, steps=40, shrink=False)
    _, finding = telling_findings(run)[0]
    (sentence,) = [text for text in opening_of(run).sentences if text.startswith("For example, after ")]
    first, second = map(run.task.show, finding.predictions)
    assert re.sub(r"[][]", "", sentence).endswith(f", m0.onnx says {first} and m1.onnx says {second}.")


def test_a_ruined_copy_is_no_twin_and_is_named(lenets, digit_folder):
    copy = builders.with_weights(lenets[2], lambda _, x: x[::-1].copy() if x.shape == (10, 84) else x, "ruined.onnx")
    text = words(opening_of(dxonnx.fuzz([lenets[2], copy], digit_folder, constraints="occlusion", steps=4)))
    assert "The weak one is ruined.onnx." in text and "twins" not in text and "untouched seeds" in text


def test_without_labels_a_majority_makes_an_odd_one_out(lenets, digits):
    twin = shutil.copy(lenets[2], "twin.onnx")
    text = words(opening_of(dxonnx.fuzz([lenets[0], lenets[2], twin], digits[0], constraints="occlusion", steps=12)))
    assert "The odd one out is lenet1.onnx." in text and "may be the one that is right" in text and "weak" not in text


def with_a_root(path, guard):
    """Its output is NaN where an input is below -1.5, unless the `guard` is Abs."""
    nodes = [make_node("Add", ["x", "shift"], ["a"]), make_node(guard, ["a"], ["b"]), make_node("Sqrt", ["b"], ["y"])]
    ports = ([builders.port(name, ["N", 4])] for name in "xy")
    return builders.model(nodes, *ports, {"shift": np.float32([1.5])}, path=path)


@pytest.mark.parametrize("guards", [["Abs", "Identity"], ["Abs", "Abs", "Identity"], ["Identity", "Identity"]])
def test_nan_counts_against_the_models_that_give_it(guards):
    models = [with_a_root(f"m{place}.onnx", guard) for place, guard in enumerate(guards)]
    seeds = builders.rows(60, 4)
    run = dxonnx.fuzz(models, seeds, steps=20, out="run", **AS_CLASSES)
    text = words(opening_of(run))
    assert text.startswith(f"An output is NaN or infinite on {(seeds < -1.5).any(axis=1).sum()} of 60 untouched seeds")
    assert "disagree" not in text and "is right" not in text and "close calls" not in text
    assert (f"The weak one is {models[-1]}." in text) == ("Abs" in guards)


def test_nan_after_a_change_is_no_changed_answer():
    seeds = builders.rows(60, 4).clip(-1.4)
    config = {"oracle": {"regression": {"tolerance": 100}}, "input": {"range": [-9, 9]}}
    model = with_a_root("m.onnx", "Identity")
    run = dxonnx.fuzz(model, seeds, constraints={"noise": {"linf": 1}}, strategy="random", steps=20, config=config)
    assert opening_of(run).verdict.text.startswith("m.onnx gives NaN or infinite output after a change, on ")


def test_a_few_labels_are_not_called_none(lenets, digit_folder):
    shutil.copytree(digit_folder, "seeds")
    for file in sorted(Path("seeds").glob("*/*"))[2:]:
        file.rename(f"seeds/{file.parent.name}-{file.name}")
    run = dxonnx.fuzz(lenets[:2], "seeds", constraints="occlusion", steps=12)
    assert run.info.totals.accuracy and "labels decide too few" in words(opening_of(run))


def test_a_shard_says_that_it_is_one_at_once():
    run = dxonnx.fuzz(builders.twins(4, 8, 3), builders.rows(12, 4), steps=2, shard=(2, 3), **AS_CLASSES)
    assert "on 4 seeds (rows from the array, shard 2 of 3)" in opening_of(run).sentences[0]


def test_a_size_that_reads_as_one_has_a_singular_unit():
    assert [measure(size, "levels") for size in (0.9999, 1, 1.5)] == ["1 level", "1 level", "1.5 levels"]


def test_a_run_of_format_1_counts_its_untouched_seeds_too(cli):
    shutil.copytree(FIXTURES / "format-1/run", "run")
    shown = cli("report", "run", "--verbose").out
    assert shown.startswith("The models disagree on 2 of 12 untouched seeds, and on 8 more after a change.")
    assert "10 findings: inputs on which they disagree. The search made 8, and 2 are untouched seeds." in shown
    assert "1:dense0" in shown and Path("run/report.html").read_text().count("<details") == 10


def test_what_diff_and_sweep_offer_reads_the_models_as_they_did(cli, lenets, digit_folder):
    shutil.copy(lenets[0], "-a b.onnx")
    Path("c.yaml").write_text("models: {default: {divide: 255}}\nsearch: {steps: 2}\n")
    given = {"config": "c.yaml", "limit": 4}
    (step,) = diff.opening(dxonnx.diff([lenets[0], "-a b.onnx"], digit_folder, **given)).steps
    assert "no disagreement on 4 seeds" in follow(cli, step) and "--config c.yaml" in step.command
    (step,) = sweep.opening(dxonnx.sweep("-a b.onnx", digit_folder, conditions="fog+jpeg", **given)).steps
    assert re.search("under .*fog.*jpeg", follow(cli, step))
    in_memory = dxonnx.diff([lenets[0], "-a b.onnx"], digit_folder, config={"models": {"default": {"divide": 255}}})
    assert not diff.opening(in_memory).steps


@pytest.mark.parametrize(("classes", "second"), [(1000, "goldfish"), (1001, "tench")])
def test_imagenets_classes_are_offered_and_named(classes, second):
    models = builders.twins(4, 8, classes)
    seeds = builders.rows(12, 4)
    options = {"constraints": {"noise": {"linf": 2}}, "steps": 8, "task": "classification", "overwrite": True}
    assert "labels: imagenet" in str(opening_of(dxonnx.fuzz(models, seeds, out="run", **options)).steps)
    run = dxonnx.fuzz(models, seeds, config={"models": {"default": {"labels": "imagenet"}}}, out="run", **options)
    names = run.info.class_names
    assert (names[1], names[-1]) == (second, "toilet tissue") and "imagenet" not in str(opening_of(run).steps)
    assert names[run.findings[0].predictions[0]] in Page(Path("run/report.html").read_text()).text
    assert dxonnx.replay("run").reproduced == len(run.findings)


def test_imagenets_classes_fit_no_other_model(lenets, digits):
    with pytest.raises(dxonnx.DxonnxError, match="has 10 classes, but its `labels` lists 1000"):
        dxonnx.diff(lenets[:2], digits[0], config={"models": {"default": {"labels": "imagenet"}}})


def test_a_search_aimed_at_one_model_does_not_make_it_the_weak_one(lenets, digit_folder):
    run = dxonnx.fuzz(lenets[1:], digit_folder, constraints="occlusion", steps=30, target_model="lenet5.onnx")
    blame = assign_blame(run)
    assert blame.counts[1] > 20 > blame.counts[0]
    assert "lenet5" not in opening_of(run).verdict.text and "no fair comparison" in words(opening_of(run))


def test_a_coarser_model_is_the_copy_though_it_is_named_first(lenets, digit_folder):
    broken = builders.coarsened(lenets[2], 4, levels=1, path="broken.onnx")
    onnx.save(convert_float_to_float16(onnx.load(broken), keep_io_types=True), "half.onnx")
    original = shutil.copy(lenets[2], "full.onnx")
    lead = opening_of(dxonnx.fuzz(["half.onnx", original], digit_folder, constraints="noise", steps=1, out="run"))
    assert any(each.startswith("Cause in half.onnx, taken as a copy of full.onnx: ") for each in lead.sentences)
    assert any((step.command or "").startswith("dxonnx diff full.onnx half.onnx ") for step in lead.steps)


def test_no_command_is_offered_with_a_constraint_that_only_python_knows(monkeypatch, lenets, digit_folder):
    for table in (CONSTRAINTS, SPECS):
        monkeypatch.setitem(table, "mine", None)
    dxonnx.register_constraint(type("Mine", (CONSTRAINTS["fog"],), {"kind": "mine", "__module__": __name__}))
    Path("c.yaml").write_text("constraints: [mine]")

    def offered(**options):
        return list(_audit_step(dxonnx.fuzz(lenets[:2], digit_folder, steps=1, limit=4, **options).info))

    assert offered(constraints="fog")
    assert not offered(constraints="mine+jpeg") and not offered(constraints="fog", config="c.yaml")
    assert not sweep.opening(dxonnx.sweep(lenets[0], digit_folder, conditions="mine", limit=4)).steps
