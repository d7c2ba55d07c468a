"""One finding as a report shows it: its pictures or its changes, and each model's answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dxonnx.inputs.base import InputType, Passage
from dxonnx.inputs.form import Array
from dxonnx.inputs.types import input_type
from dxonnx.reports.blocks import measure, name_of
from dxonnx.reports.commands import replay_finding
from dxonnx.reports.page import shortened
from dxonnx.reports.pictures import embedded, embedded_sound, overlaid, overlaid_change
from dxonnx.reports.rows import cell_text, column_name, row_values
from dxonnx.runs.records import Finding
from dxonnx.runs.run import RunData
from dxonnx.text import amount

_CHANGES = 12
"""More would tell a reader nothing new."""
_LONGEST_SEED = 200
"""What fits on a card."""
_BYTES_OF_MARKUP = 20
_SCORE_DIGITS = 7
"""All that a float32 has, for two scores that would look alike."""
_NOTABLY_DEEPER = 1.1
"""A peak margin is shown from this many times the finding's own."""


@dataclass(frozen=True)
class ModelAnswer:
    """One model's answers on a seed and on its finding, in words."""

    model: str
    before: str
    after: str
    confidence: float | None
    position: float | None
    """For a regressor, where its output lies among the others', from 0 to 1."""
    remark: str


@dataclass(frozen=True)
class Card:
    """All that the page shows of one finding."""

    finding: Finding
    seed: str
    facts: str
    changes: Sequence[Sequence[str]]
    answers: Sequence[ModelAnswer]
    command: str
    texts: Sequence[tuple[str, Sequence[Passage]]] = ()
    pictures: Sequence[tuple[str, str]] = ()
    overlays: Sequence[tuple[str, str]] = ()
    """Answers drawn over their inputs, each with its caption."""
    sounds: Sequence[tuple[str, str]] = ()
    values: Sequence[tuple[str, str]] = ()
    """Of a table's row: the features that `changes` doesn't show."""

    @property
    def size(self) -> int:
        """Gives about how many bytes its pictures, sounds and values add to the page."""
        parts = (*self.pictures, *self.overlays, *self.sounds, *self.values)
        return sum(len(name) + len(data) + _BYTES_OF_MARKUP for name, data in parts)


def change_of(finding: Finding, run: RunData) -> str:
    """Gives the size of a finding's change with its unit, or nothing for an untouched seed."""
    if finding.constraint_id is None or finding.origin == "seed":
        return ""
    return measure(finding.size, run.info.constraints[finding.constraint_id].unit)


class Cards:
    """Makes a run's cards. A seed often has several findings, and is read and drawn once."""

    def __init__(self, run: RunData) -> None:
        self._run = run
        self._seed_pictures: dict[str, str] = {}

    def of(self, finding: Finding) -> Card:
        """Makes a finding's card."""
        run = self._run
        inputs = input_type(run.form)
        facts = _facts(finding, run)
        card = Card(
            finding,
            finding.seed[:_LONGEST_SEED],
            " · ".join(facts),
            _changes(finding),
            _answers(finding, run),
            replay_finding(run, finding.id),
        )
        if run.form.features is not None:
            shown = {change.feature for change in (finding.changes or ())[:_CHANGES]}
            card = replace(card, values=row_values(run.input(finding), run.form, shown))
        if not (inputs.drawable or inputs.tokenized):
            return card
        seed = run.seed(finding)
        found = run.input(finding)
        if inputs.tokenized:
            return replace(card, texts=_texts(inputs, finding, seed, found))
        if finding.seed_file not in self._seed_pictures:
            self._seed_pictures[finding.seed_file] = embedded(inputs.draw(seed))
        pictures = [("seed", self._seed_pictures[finding.seed_file])]
        if finding.origin == "generated":
            pictures.append(("finding", embedded(inputs.draw(found))))
            pictures.append(("difference", embedded(inputs.draw_change(seed, found))))
        played = {"seed": seed, "finding": found} if finding.origin == "generated" else {"seed": seed}
        sounds = [(name, data) for name, value in played.items() if (data := embedded_sound(inputs.play(value)))]
        return replace(card, pictures=pictures, overlays=_overlays(run, finding, seed, found), sounds=sounds)


def _overlays(run: RunData, finding: Finding, seed: Array, found: Array) -> list[tuple[str, str]]:
    """Draws each model's boxes or mask over the finding. A lone model's are set against its own on the seed."""
    task = run.task
    if not task.geometry:
        return []
    draw = input_type(run.form).draw
    if run.info.models[1:]:
        levels = draw(found)
        names = enumerate(model.name for model in run.info.models)
        drawn = [(name, overlaid(levels, task, finding.predictions, index)) for index, name in names]
    else:
        answers = (finding.seed_predictions[0], finding.predictions[0])
        index = finding.constraint_id
        moved = index is not None and run.info.constraints[index].moves_pixels is not False
        pictures = overlaid_change((draw(seed), draw(found)), task, answers, moved)
        drawn = list(zip(("on the seed", "on the finding"), pictures, strict=True))
    return [(caption, data) for caption, data in drawn if data]


def _texts(inputs: InputType, finding: Finding, seed: Array, found: Array) -> list[tuple[str, Sequence[Passage]]]:
    """Gives the seed's text and the finding's, with their differences marked."""
    spelled = {"Seed": inputs.spell(seed, found)}
    if finding.origin == "generated":
        spelled["Finding"] = inputs.spell(found, seed)
    return [(caption, shortened(passages)) for caption, passages in spelled.items()]


def _changes(finding: Finding) -> list[list[str]]:
    """Gives a row for each of the first changed features: its name, and its values before and after."""
    changes = [
        [column_name(c.feature), cell_text(c.before), cell_text(c.after)] for c in (finding.changes or ())[:_CHANGES]
    ]
    if len(finding.changes or ()) > _CHANGES:
        changes.append([f"and {len(finding.changes or ()) - _CHANGES:,} more", "", ""])
    return changes


def _facts(finding: Finding, run: RunData) -> list[str]:
    """Lists what heads a card: the seed, its label, the size of the change, and the margin or the score."""
    facts = [finding.seed[:_LONGEST_SEED]]
    if finding.label is not None:
        facts.append(f"label {name_of(finding.label, run.task)}")
    if change := change_of(finding, run):
        facts.append(f"change of {change}")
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
        task = next((part for part in run.task.parts if part.choice.output == finding.output), run.task.parts[0])
        facts.append(f"{task.wording.margin_name} {amount(finding.margin)}{deeper}")
    return facts


def _answers(finding: Finding, run: RunData) -> list[ModelAnswer]:
    outputs = [x for x in (*finding.predictions, *finding.seed_predictions) if isinstance(x, float)]
    low = min(outputs, default=0.0)
    high = max(outputs, default=0.0)
    answers = []
    for index, (model, said) in enumerate(zip(run.info.models, finding.predictions, strict=True)):
        wrong = run.task.labels.is_wrong(said, finding.label)
        remark = "odd one out" * (index == finding.odd_model) if wrong is None else "wrong" * wrong
        answers.append(
            ModelAnswer(
                model.name,
                name_of(finding.seed_predictions[index], run.task),
                name_of(said, run.task),
                finding.confidences[index] if finding.confidences else None,
                (said - low) / (high - low) if isinstance(said, float) and high > low else None,
                remark,
            )
        )
    return answers
