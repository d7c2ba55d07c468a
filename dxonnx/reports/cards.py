"""The findings that the report shows, in groups, as many as fit its size."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from dxonnx.inputs.base import Passage
from dxonnx.inputs.types import input_type
from dxonnx.reports.blocks import measure
from dxonnx.reports.overlays import overlaid
from dxonnx.reports.passages import shortened
from dxonnx.reports.pictures import embedded
from dxonnx.runs.drift import ranked_layers, read_drift
from dxonnx.runs.groups import Group, grouped
from dxonnx.runs.records import Finding, Prediction
from dxonnx.runs.run import RunData
from dxonnx.tasks.base import Task
from dxonnx.text import amount

_GROUPS = 400
_CARDS = 900
_PICTURE_BYTES = 6_000_000
"""These three keep the page small enough to attach, and quick to open."""
_CARDS_A_GROUP = 12
_CHANGES = 12
"""More of one kind would tell a reader nothing new."""
_DRIFTING_LAYERS = 3
_LONGEST_NAME = 120
_LONGEST_VALUE = 60
"""What fits on a card."""
_SCORE_DIGITS = 7
"""All that a float32 has, for two scores that would look alike."""
_NOTABLY_DEEPER = 1.1
"""A peak margin is shown from this many times the finding's own."""


@dataclass(frozen=True)
class Answer:
    model: str
    before: str
    after: str
    confidence: float | None
    place: float | None
    """For a regressor, where its output lies among the others', from 0 to 1."""
    remark: str


@dataclass(frozen=True)
class Card:
    finding: Finding
    facts: str
    pictures: Sequence[tuple[str, str]]
    texts: Sequence[tuple[str, Sequence[Passage]]]
    changes: Sequence[Sequence[str]]
    answers: Sequence[Answer]
    command: str
    overlays: Sequence[tuple[str, str]] = ()
    """Answers drawn over their inputs, each with its caption."""


@dataclass
class Section:
    title: str
    group: Group
    findings: Sequence[Finding]
    models: Sequence[int]
    """Those that the filter by model finds it under."""
    drift: Sequence[tuple[str, float, float]]
    cards: list[Card] = field(default_factory=list)


def name_of(answer: Prediction, task: Task) -> str:
    return "not finite" if answer is None else task.show(answer)


def _title(group: Group, run: RunData) -> str:
    shown = None if group.constraint_id is None else run.info.constraints[group.constraint_id].shown()
    if shown and group.kind == "property":
        return "Broken: {} ({})".format(*shown)
    under = shown[0] if shown else "untouched seeds"
    classes = [name_of(each, run.task) for each in group.change or ()]
    odd = None if group.odd_model is None else run.info.models[group.odd_model].name
    if group.kind == "non_finite":
        text = "An output is NaN or infinite"
    elif len(run.info.models) == 1:
        text = " becomes ".join(classes) or "The output moves"
    else:
        text = " against ".join(classes) or "The outputs differ"
    return f"{text} · {f'{odd} is the odd one out · ' if odd else ''}{under}"


def sections(run: RunData) -> list[Section]:
    """Every group shown gets one card before any gets a second."""
    drift = read_drift(run.storage)
    found = []
    everyone = range(len(run.info.models))
    for group, own in list(grouped(run.findings, run.task).items())[:_GROUPS]:
        moved = [m for m in everyone if any(f.predictions[m] != f.seed_predictions[m] for f in own)]
        models = [group.odd_model] if group.odd_model is not None else moved or list(everyone)
        found.append(
            Section(
                _title(group, run),
                group,
                own,
                models,
                [(e.layer, e.drift, e.jump) for e in ranked_layers(drift, [f.id for f in own])[:_DRIFTING_LAYERS]],
            )
        )
    turns = [(s, s.findings[rank]) for rank in range(_CARDS_A_GROUP) for s in found if rank < len(s.findings)]
    room = _PICTURE_BYTES
    for section, finding in turns[:_CARDS]:
        section.cards.append(card := _card(run, finding))
        room -= sum(len(data) for _, data in (*card.pictures, *card.overlays))
        if room < 0:
            break
    return [section for section in found if section.cards]


def _pictures(run: RunData, finding: Finding) -> list[tuple[str, str]]:
    inputs = input_type(run.form)
    if not inputs.drawable:
        return []
    seed = run.seed(finding)
    found = run.input(finding)
    drawn = {"seed": inputs.draw(seed)}
    if finding.origin == "generated":
        drawn |= {"finding": inputs.draw(found), "difference": inputs.draw_change(seed, found)}
    return [(caption, embedded(levels)) for caption, levels in drawn.items()]


def _overlays(run: RunData, finding: Finding) -> list[tuple[str, str]]:
    """Each model's answer on the finding. A lone model's is set beside its own on the seed."""
    inputs = input_type(run.form)
    if not inputs.drawable or not any(part.is_spatial for part in run.task.parts):
        return []
    found = inputs.draw(run.input(finding))
    names = [model.name for model in run.info.models]
    drawn = [(name, overlaid(found, run.task, finding.predictions, place)) for place, name in enumerate(names)]
    if len(names) == 1:
        on_seed = overlaid(inputs.draw(run.seed(finding)), run.task, finding.seed_predictions, 0)
        drawn = [("on the seed", on_seed), ("on the finding", drawn[0][1])]
    return [(caption, data) for caption, data in drawn if data]


def _texts(run: RunData, finding: Finding) -> list[tuple[str, Sequence[Passage]]]:
    inputs = input_type(run.form)
    if not inputs.tokenized:
        return []
    seed = run.seed(finding)
    found = run.input(finding)
    spelled = {"Seed": inputs.spell(seed, found)}
    if finding.origin == "generated":
        spelled["Finding"] = inputs.spell(found, seed)
    return [(caption, shortened(passages)) for caption, passages in spelled.items()]


def _card(run: RunData, finding: Finding) -> Card:
    changes = [
        [c.feature[:_LONGEST_NAME], str(c.before)[:_LONGEST_VALUE], str(c.after)[:_LONGEST_VALUE]]
        for c in (finding.changes or ())[:_CHANGES]
    ]
    if len(finding.changes or ()) > _CHANGES:
        changes.append([f"and {len(finding.changes or ()) - _CHANGES:,} more", "", ""])
    folder = str(run.folder or "RUN")
    command = shlex.join(["dxonnx", "replay", "./" * folder.startswith("-") + folder, "--finding", finding.id])
    return Card(
        finding,
        _facts(finding, run),
        _pictures(run, finding),
        _texts(run, finding),
        changes,
        _answers(finding, run),
        command,
        _overlays(run, finding),
    )


def _facts(finding: Finding, run: RunData) -> str:
    facts = [] if finding.label is None else [f"label {name_of(finding.label, run.task)}"]
    if finding.constraint_id is not None and finding.origin == "generated":
        facts.append(f"change of {measure(finding.size, run.info.constraints[finding.constraint_id].unit)}")
    if finding.scores:
        before, after = map(amount, finding.scores)
        if before == after:
            before, after = (f"{score:,.{_SCORE_DIGITS}g}" for score in finding.scores)
        facts.append(f"score {after}, untouched" if finding.origin == "seed" else f"score {before} becomes {after}")
    elif finding.margin is not None:
        deeper = (
            f" (can reach {amount(finding.peak_margin)})"
            if (finding.peak_margin or 0) > finding.margin * _NOTABLY_DEEPER
            else ""
        )
        facts.append(f"{run.task.part_for(finding.output).margin_name} {amount(finding.margin)}{deeper}")
    return " · ".join(facts)


def _answers(finding: Finding, run: RunData) -> list[Answer]:
    outputs = [x for x in (*finding.predictions, *finding.seed_predictions) if isinstance(x, float)]
    low = min(outputs, default=0.0)
    high = max(outputs, default=0.0)
    answers = []
    for place, (model, said) in enumerate(zip(run.info.models, finding.predictions, strict=True)):
        wrong = run.task.is_wrong(said, finding.label)
        remark = "odd one out" * (place == finding.odd_model) if wrong is None else "wrong" * wrong
        answers.append(
            Answer(
                model.name,
                name_of(finding.seed_predictions[place], run.task),
                name_of(said, run.task),
                finding.confidences[place] if finding.confidences else None,
                (said - low) / (high - low) if isinstance(said, float) and high > low else None,
                remark,
            )
        )
    return answers
