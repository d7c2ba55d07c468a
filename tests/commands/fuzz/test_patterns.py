"""`fuzz` names what its findings have in common, and nothing where they are alike only by chance."""

import copy
import shlex

import numpy as np
import pytest

from dxonnx.commands.fuzz.report.blame import assign_blame
from dxonnx.commands.fuzz.report.opening import opening
from dxonnx.commands.fuzz.report.patterns import patterns
from dxonnx.runs.logs import Logs
from dxonnx.runs.records import Finding, SeedRecord
from dxonnx.runs.run import RunData
from dxonnx.runs.totals import add_up

SEEDS = 300


def drawn(template, rng_seed, plant=None, classes=None, first_share=0.5):
    """A run of two models with a random finding under occlusion on each seed. `plant` may overrule one."""
    rng = np.random.default_rng(rng_seed)
    info = copy.deepcopy(template.info)
    del info.models[2:]
    constraint = [each.kind for each in info.constraints].index("occlusion")
    logs = Logs()
    for index in range(SEEDS):
        label = int(rng.choice(10, p=classes))
        fields = {"model": int(rng.random() > first_share), "answer": (label + int(rng.integers(1, 10))) % 10}
        fields["at"] = rng.integers(0, 21, 2).tolist()
        fields |= (plant and plant(index, label)) or {}
        logs.seeds[index] = SeedRecord(index=index, status="agreed", predictions=[label] * 2, label=label)
        logs.findings[str(index)] = Finding(
            id=str(index),
            origin="generated",
            seed=str(index),
            seed_index=index,
            constraint="occlusion",
            constraint_id=constraint,
            predictions=[fields["answer"] if model == fields["model"] else label for model in range(2)],
            seed_predictions=[label] * 2,
            label=label,
            move={"at": fields["at"], "size": [8, 8]},
        )
    add_up(info, logs)
    return RunData(info, logs, template.storage)


def patterns_of(run):
    return patterns(run, assign_blame(run))


def nines_become_fours(index, label):
    return {9: {"model": 1, "answer": 4}, 4: {"model": 0, "answer": 9}}.get(label)


def a_corner_means_zero(index, label):
    return label and index % 4 == 0 and {"model": 1, "answer": 0, "at": [20, 20]}


@pytest.mark.parametrize(
    "options", [{}, {"first_share": 0.9}, {"classes": [0.73] + [0.03] * 9}], ids=["alike", "one gives way", "one class"]
)
def test_random_findings_have_nothing_in_common(digit_run, options):
    assert [text for rng_seed in range(8) for text in patterns_of(drawn(digit_run, rng_seed, **options))] == []


def test_a_pair_of_classes_leads_where_every_seed_has_a_finding(digit_run):
    run = drawn(digit_run, 0, nines_become_fours)
    count = sum(finding.predictions == [9, 4] for finding in run.findings)
    lead = opening(run, assign_blame(run))
    assert lead.verdict.text.startswith(
        f"One mix-up stands out: lenet4.onnx says 4 where lenet1.onnx says 9, on {count} seeds."
    )
    assert "agree on every untouched seed" in lead.verdict.text and "mix-up" not in str(lead.sentences)
    (words,) = (shlex.split(step.command) for step in lead.steps if "dxonnx audit" in step.command)
    assert words[2].endswith("lenet4.onnx") and words[-2] == "--against" and words[-1].endswith("lenet1.onnx")


def test_a_place_is_named_with_its_answer(digit_run):
    (text,) = patterns_of(drawn(digit_run, 0, a_corner_means_zero))
    assert text.startswith("Under occlusion at the bottom right, lenet4.onnx gives way on ") and "answering 0" in text


@pytest.mark.parametrize("count", [70, 200])
def test_a_direction_is_named_only_where_it_takes_most_seeds(digit_run, count):
    run = drawn(digit_run, 0, lambda index, _: index < count and {"model": 0})
    lighting = [each.kind for each in run.info.constraints].index("lighting")
    for finding in run.findings[:count]:
        finding.constraint, finding.constraint_id, finding.move = "lighting", lighting, {"shift": -9}
    text = "Under lighting that darkens, lenet1.onnx gives way on 200 seeds, and lenet4.onnx on 0."
    assert patterns_of(run) == ([text] if count == 200 else [])


def test_what_the_search_was_aimed_at_is_no_pattern(digit_run):
    run = drawn(digit_run, 0, nines_become_fours)
    run.info.config["search"]["from_class"] = 9
    assert patterns_of(run) == []
