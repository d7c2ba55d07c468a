"""What a `diff` came to: for the terminal, `summary.md`, the report and JUnit."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import Field

from dxonnx.causes import reproducer
from dxonnx.commands.diff.generation import report as generation
from dxonnx.commands.diff.limits import VERDICT_FLAGS
from dxonnx.commands.diff.records import CopyDiff, VectorDiff, WorstSeed
from dxonnx.inputs.base import Passage
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.types import input_type
from dxonnx.outputs import ReportLayout
from dxonnx.reports.blocks import (
    Block,
    Opening,
    Step,
    Table,
    Verdict,
    cause_sentences,
    listed,
    percent,
    span,
    task_sentences,
)
from dxonnx.reports.commands import follow_up
from dxonnx.reports.gates import gate_table
from dxonnx.reports.page import shortened
from dxonnx.reports.pictures import embedded, embedded_sound, overlaid
from dxonnx.reports.rows import row_values
from dxonnx.reports.segments import Panel, segment_panel
from dxonnx.results import RecordResult
from dxonnx.runs.header import ResultHeader
from dxonnx.runs.records import GateResult
from dxonnx.runs.storage import REPORT, SUMMARY
from dxonnx.runs.stored_task import stored_task
from dxonnx.text import counted

_GRADES = {
    "equal": ("is equal to {}, within float rounding", "are equal to {}, within float rounding"),
    "close": ("is close to {}", "are close to {}"),
    "unknown": ("may or may not be the same model as {}", "may or may not be the same model as {}"),
    "different": ("is not the same model as {}", "are not the same model as {}"),
}
"""From the best to the worst: what is said of one copy, and of several."""
_SEEDS_IN_THE_SUMMARY = 3
_ROLES = ("original", "copy")


class _DiffLayout(ReportLayout):
    """A report with the folder of a reproducer beside it."""

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        return [*super().names, reproducer.FOLDER, *(f"{reproducer.FOLDER}/{name}" for name in reproducer.FILES)]

    def earlier_files(self, folder: Path) -> list[Path]:
        own = [folder / name for name in [*self.pages, self.record]] if super().earlier_files(folder) else []
        if own and json.loads(own[-1].read_bytes()).get("reproducer"):
            return [*(folder / reproducer.FOLDER / name for name in reproducer.FILES), *own]
        return own


class Diff(ResultHeader, RecordResult):
    """What `dxonnx diff --json` prints."""

    command = "diff"
    layout = _DiffLayout("diff.json", "copies", [REPORT, SUMMARY])

    distinct_seeds: int
    """Seeds that give the models the same inputs count once."""
    copies: list[CopyDiff]
    gates: list[GateResult]
    """Those of all the copies."""
    reproducer: str | None = None
    """The folder with the smallest pair of models that shows the first cause."""
    seconds: float
    notes: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)

    def blocks(self) -> list[Block]:
        blocks = [*opening(self).blocks(output_table(self), *_evidence(self)), *_remarks(self)]
        blocks += [block for panel in _panels(self) for block in panel.blocks]
        return [*blocks, *filter(None, [_worst_table(self), generation.worst_places(self.copies)])]

    def brief(self) -> list[Block]:
        return opening(self).blocks(output_table(self), *_evidence(self))

    def subject(self) -> str:
        return " against ".join(model.name for model in self.models)


def verdict(result: Diff) -> Verdict:
    """Gives the outcome in one sentence. Of several copies it counts those that decide it."""
    original = result.models[0].name
    grades = [copy.grade for copy in result.copies]
    worst = max(grades, key=list(_GRADES).index)
    one, several = _GRADES[worst]
    if not grades[1:]:
        text = f"{result.copies[0].name} {one}"
    elif result.passed or grades.count(worst) == len(grades):
        text = f"{'both' if len(grades) == 2 else f'all {len(grades)}'} copies {several}"
    else:
        text = f"{grades.count(worst)} of {len(grades)} copies {one if grades.count(worst) == 1 else several}"
    seeds = f"{result.distinct_seeds:,} of {counted(result.available_seeds or result.seeds, 'seed')}"
    head, _, tail = text.rpartition("{}")
    return Verdict(f"{result.outcome.capitalize()}: {head}{original}{tail}, judged on {seeds}.", result.passed)


def gate_reason(gate: GateResult, copy: str, outputs: Sequence[str], called: str | None = None) -> str:
    """Says why one of a copy's gates did not pass. It names the output only where there are several.

    `called` stands in the sentence for the copy's name.
    """
    output = next((name for name in outputs if gate.name.startswith(f"{copy}: {name}: ")), None)
    subject = called or copy
    where = f" (output {output!r})" if output and outputs[1:] else ""
    first, _, rest = gate.detail.partition(" ")
    if first == "it":
        return f"{subject}{where} {rest}."
    if first == "its" and not where:
        return f"{subject}'s {rest}."
    return f"{subject}{where}: {gate.detail}."


def _error(error: float | None) -> str:
    return "-" if error is None else f"{error:.2g}"


def output_table(result: Diff) -> Table:
    rows = [
        [
            copy.name,
            each.output,
            f"{each.agreed:,} of {each.compared:,} ({percent(each.agreement)})",
            percent(each.loss),
            span(each.loss_interval),
            _error(each.error),
        ]
        for copy in result.copies
        for each in copy.outputs
    ]
    return Table(["Copy", "Output", "Agreement", "Loss", "Bounds", "Error"], rows, "Outputs", 2)


def opening(result: Diff) -> Opening:
    """Gives the verdict, the gates that did not pass, and the commands to run next."""
    sentences = []
    for copy in result.copies:
        if result.copies[1:]:
            sentences.append(f"{copy.name} {_GRADES[copy.grade][0].format(result.models[0].name)}.")
        outputs = [each.output for each in copy.outputs]
        sentences += [gate_reason(gate, copy.name, outputs) for gate in copy.gates if not gate.passed]
        sentences += cause_sentences(copy.name, copy.causes)
        if copy.cause_note:
            sentences.append(copy.cause_note)
    return Opening(verdict(result), sentences, steps=list(_next_steps(result)))


def _next_steps(result: Diff) -> Iterator[Step]:
    original, *models = result.models
    if result.reproducer:
        text = f"{reproducer.CONTENTS}. To see the first cause in plain onnxruntime:"
        yield Step(text, shlex.join(["python", str(Path(result.reproducer, reproducer.FILES[-1]))]))
    for copy, model in zip(result.copies, models, strict=True):
        out = Path(f"{Path(model.path or '').stem}-repaired.onnx")
        keep = ("--limit", *VERDICT_FLAGS)
        is_mendable = copy.advice or (copy.causes and model.sha256 != original.sha256 and not copy.causes[0].optimizer)
        if is_mendable and (repair := follow_up(result, "repair", [original, model], "-o", out, keep=keep)):
            yield Step(f"To mend {copy.name}:", repair)
    if result.passed and (fuzz := follow_up(result, "fuzz", result.models, keep=["--limit", "--allow-code"])):
        yield Step("To search near these seeds for inputs on which they disagree:", fuzz)


def _evidence(result: Diff) -> Iterator[str]:
    """Yields the figures that the table of outputs has no column for, and the limit of the loss."""
    for copy in result.copies:
        for each in copy.outputs:
            if labelled := each.labelled:
                before, after = map(percent, labelled.accuracy)
                seeds = counted(labelled.seeds, "labelled seed")
                yield f"On {seeds}, the accuracy of {copy.name} is {after}, and the original's {before}."
            if (own := each.by_pieces) and own.seeds and not each.equal:
                share = f"{percent(own.agreement)} ({span(own.interval)})"
                yield f"On average, {copy.name} and the original agree on {share} of a seed's {own.pieces}."
            if each.vectors:
                yield f"In the output {each.output!r} of {copy.name}, {_vectors(each.vectors)}."
        yield from (f"{copy.name} is declared otherwise: {text}." for text in copy.signature)
    yield from generation.sentences(result.copies)
    lossy = [each for copy in result.copies if copy.lossy for each in copy.outputs]
    for lost, limit in dict.fromkeys((each.loss_of, each.max_loss) for each in lossy):
        yield f"The loss is the share of {lost} that a copy is expected to lose, and its limit is {percent(limit)}."


def _remarks(result: Diff) -> Iterator[str]:
    """Yields how the copies were compared."""
    for tried in dict.fromkeys(tuple(copy.exercised) for copy in result.copies if copy.exercised):
        names = [copy.name for copy in result.copies if tuple(copy.exercised) == tried]
        yield f"{listed(names)} {'were' if names[1:] else 'was'} also tried with {listed(tried)}."
    yield from task_sentences(result.tasks)
    if any(each.worst_channel is not None for copy in result.copies for each in copy.outputs):
        yield "The error is the worst channel's root mean square difference, over its spread across the seeds."


def _vectors(vectors: VectorDiff) -> str:
    neighbours = f"{counted(vectors.among, 'seed')} are too few to compare their neighbours"
    if vectors.overlap is not None:
        kept = f"{percent(vectors.overlap)} of each seed's {vectors.neighbours} nearest among {vectors.among:,} stay"
        neighbours = f"{kept}, and the very nearest for {percent(vectors.same_nearest)} of the seeds"
    if vectors.mean_cosine is None:
        return neighbours
    return f"the cosine is {vectors.mean_cosine:.4f} on average and {vectors.least_cosine:.4f} at least; {neighbours}"


def _worst_table(result: Diff) -> Table | None:
    rows = [
        [copy.name, each.output, seed.seed, *seed.shown, _error(seed.error)]
        for copy in result.copies
        for each in copy.outputs
        if not each.equal
        for seed in each.worst_seeds[:_SEEDS_IN_THE_SUMMARY]
    ]
    header = ["Copy", "Output", "Worst seeds", "The original says", "The copy says", "Error"]
    return Table(header, rows, "Worst seeds", 5) if rows else None


def _panels(result: Diff) -> list[Panel]:
    panels = [segment_panel(copy.segments, f"{copy.name} disagrees", "Disagree") for copy in result.copies]
    return [*filter(None, panels), *generation.panels(result.copies)]


@dataclass(frozen=True)
class Gallery:
    """Holds the worst seeds of one output of one copy."""

    copy: CopyDiff
    output: str
    seeds: list[tuple[WorstSeed, str, list[tuple[str, str]]]]
    """Each with its picture, where the input type has one, and with both answers drawn over it, where they can be."""


def diff_page(result: Diff, seeds: Seeds) -> str:
    """Renders `report.html`, with the worst seeds of each output."""
    kind = input_type(seeds.form)

    tasks = {info.output: stored_task(info) for info in result.tasks}

    def stored(index: int) -> Array:
        value: Array = seeds.take(np.array([index]))[0]
        return value

    def shown(seed: WorstSeed, output: str) -> tuple[WorstSeed, str, list[tuple[str, str]]]:
        if not kind.drawable:
            return seed, "", []
        levels = kind.draw(stored(seed.seed_index))
        drawn = [(name, overlaid(levels, tasks[output], seed.answers, place)) for place, name in enumerate(_ROLES)]
        return seed, embedded(levels), [(name, data) for name, data in drawn if data]

    def text(index: int) -> list[Passage]:
        value = stored(index)
        return shortened(kind.spell(value, value))

    worst = {seed.seed_index for copy in result.copies for each in copy.outputs for seed in each.worst_seeds}
    return result.page(
        "diff.html",
        opening(result),
        values={index: row_values(stored(index), seeds.form) for index in worst},
        texts={index: text(index) for index in worst},
        sounds={index: embedded_sound(kind.play(stored(index))) for index in worst},
        outputs=output_table(result),
        remarks=[*_evidence(result), *_remarks(result)],
        gates=gate_table(result.gates),
        panels=_panels(result),
        generators=generation.generators(result.copies),
        galleries=[
            Gallery(copy, each.output, [shown(seed, each.output) for seed in each.worst_seeds])
            for copy in sorted(result.copies, key=lambda copy: copy.grade != "different")
            for each in copy.outputs
            if each.worst_seeds and not each.equal
        ],
    )
