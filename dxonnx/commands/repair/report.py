"""What a `repair` came to, for the terminal, notebooks and a page."""

import json
import shlex
from collections.abc import Iterator

from dxonnx.commands.diff.limits import VERDICT_FLAGS
from dxonnx.commands.diff.records import Precision
from dxonnx.commands.diff.report import gate_reason
from dxonnx.commands.repair.records import ModelFigures, RepairChanges, RepairOutcome
from dxonnx.reports.blocks import Block, Opening, Step, Table, Verdict, cause_sentences, percent
from dxonnx.reports.commands import follow_up, given_flags
from dxonnx.results import RecordResult
from dxonnx.runs.header import ResultHeader
from dxonnx.runs.records import GateResult
from dxonnx.text import amount, counted, some

_RANGES_SHOWN = 8
_NODES_SHOWN = 12


class Repair(RepairChanges, ResultHeader, RecordResult):
    """What `dxonnx repair --json` prints. It passes where a repair was found, or none is needed.

    Its `models` are the original, the copy and any repaired copy. Where no repair was found, the changes and `after`
    are those of the best attempt.
    """

    command = "repair"

    outcome: RepairOutcome  # type: ignore[assignment]
    path: str | None = None
    """The file that was written."""
    original: ModelFigures
    before: ModelFigures
    after: ModelFigures
    precision: Precision
    tolerance: float | None
    max_nodes: int | None
    choosing_seeds: int
    held_out_seeds: int
    faults: list[GateResult]
    """What the copy fails in `diff`, on all the seeds."""
    failed_gates: list[GateResult]
    """What the best attempt still fails."""
    trials: int
    seconds: float
    notes: list[str]
    warnings: list[str]

    def deciding_gates(self) -> list[GateResult]:
        settled = self.passed or self.outcome == "not found"
        reasons = [] if self.passed else [f"{gate.name}: {gate.detail}" for gate in self.failed_gates]
        detail = "\n".join([verdict(self).text, *reasons])
        return [GateResult(name="repair", passed=self.passed, settled=settled, value=None, limit=None, detail=detail)]

    def blocks(self) -> list[Block]:
        return opening(self).blocks(_figure_table(self), _remark(self), *_change_blocks(self))

    def subject(self) -> str:
        return f"{self.original.name} against {self.before.name}"


def verdict(result: Repair) -> Verdict:
    """Says in one sentence what came of the repair."""
    copy = result.before.name
    if result.outcome == "not needed":
        passes = f"{copy} passes `diff` against {result.original.name} on {counted(result.held_out_seeds, 'seed')}"
        return Verdict(f"No repair is needed: {passes}. Nothing was written.", True)
    if result.outcome == "not found":
        within = f"with at most {counted(result.max_nodes or 0, 'node')} in float"
        return Verdict(f"No repair was found for {copy} {within}. Nothing was written.", False)
    if result.outcome == "could not tell":
        unsure = f"a repair of {copy} holds, but `diff` can't tell that it passes"
        return Verdict(f"Could not tell: {unsure}. Nothing was written.", False)
    return Verdict(f"Repaired: {result.path or result.after.name} passes `diff`, with {_changes(result)}.", True)


def _changes(result: Repair) -> str:
    """Says how many ranges and nodes were changed."""
    ranges = f"{counted(len(result.ranges), 'range')} calibrated again"
    how = "taken from the original" if result.precision == "full" else "back in float"
    nodes = f"{counted(len(result.nodes), 'node')} {how}"
    if result.ranges:
        return f"{ranges} and {nodes if result.nodes else 'no node back in float'}"
    return nodes


def _reasons(model: ModelFigures, gates: list[GateResult], called: str | None = None) -> list[str]:
    outputs = [each.output for each in model.outputs]
    return [gate_reason(gate, model.name, outputs, called) for gate in gates]


def _size(count: int) -> str:
    return f"{amount(count / 1e6)} MB" if count >= 1e6 else f"{amount(count / 1e3)} kB"


def _figure_table(result: Repair) -> Table:
    def row(role: str, own: ModelFigures) -> list[str]:
        error = "-" if own.error is None else f"{own.error:.2g}"
        if own.non_finite:
            error = f"NaN or infinite on {counted(own.non_finite, 'seed')}"
        return [
            role,
            own.name,
            percent(own.agreement),
            percent(own.loss),
            error,
            _size(own.bytes),
            amount(own.milliseconds),
        ]

    rows = [row("Original", result.original), row("Before" if result.trials else "Copy", result.before)]
    if result.nodes or result.ranges or result.causes:
        rows.append(row("After" if result.outcome == "repaired" else "Best attempt", result.after))
    return Table(["", "Model", "Agreement", "Loss", "Error", "Size", "ms a seed"], rows, "Figures", 2)


def _range_blocks(result: Repair) -> Iterator[Block]:
    spans = [(each.tensor, each.before, each.after) for each in result.ranges[:_RANGES_SHOWN]]
    rows = [[name, *(" to ".join(map(amount, span)) for span in both)] for name, *both in spans]  # type: ignore[arg-type]
    yield Table(["Tensor", "Range before", "Range after"], rows, "Ranges")
    if more := len(result.ranges) - len(rows):
        yield f"--json lists the other {more:,}."


def _node_blocks(result: Repair) -> Iterator[Block]:
    if result.precision == "full":
        yield f"The copy is at full precision, and these were taken from the original: {', '.join(result.nodes)}."
        return
    yield f"Back in float: {some(result.nodes, _NODES_SHOWN)}."
    if result.nodes_to_exclude is None:
        yield "Nodes without a name go by their outputs here. Name them in the original to exclude them in other tools."
    else:
        argument = "node_block_list" if result.precision == "half" else "nodes_to_exclude"
        yield f"{argument}={json.dumps(result.nodes_to_exclude, ensure_ascii=False)}"
    if result.builder_option:
        yield f"For onnxruntime-genai's builder: --extra_options {shlex.quote(result.builder_option)}"


def opening(result: Repair) -> Opening:
    """Gives the verdict, its reasons and the next step."""
    if result.outcome == "not needed":
        return Opening(verdict(result), [], steps=[Step("To ask for more, lower --max-loss, or pass --tolerance.")])
    seeds = counted(result.choosing_seeds + result.held_out_seeds, "seed")
    sentences = [f"Compared {result.before.name} with {result.original.name} on {seeds}."]
    sentences += [
        *_reasons(result.before, result.faults),
        *cause_sentences(result.before.name, result.causes),
    ]
    if result.outcome == "repaired":
        return Opening(verdict(result), sentences, steps=[_check_step(result)])
    if result.nodes or result.ranges:
        sentences += _reasons(result.after, result.failed_gates, "The best attempt")
        sentences.append(f"The best attempt has {_changes(result)}. --json lists them.")
    # A gate that could not tell has said what would settle it, which is not always more seeds.
    return Opening(verdict(result), sentences, steps=[_retry_step(result)] if result.outcome == "not found" else [])


def _check_step(result: Repair) -> Step:
    """Offers `diff` on the repaired file."""
    original, _, repaired = result.models
    diff = follow_up(result, "diff", [original, repaired], keep=("--limit", *VERDICT_FLAGS))
    if diff is None:
        return Step("Run `diff` on it with other seeds.")
    return Step("To check it again, best with other seeds:", diff)


def _retry_step(result: Repair) -> Step:
    """Offers the same repair with twice as many nodes."""
    lead = "Add seeds, ask for less with --max-loss, or allow more nodes in float"
    more = str(max(2 * (result.max_nodes or 0), 1))
    again = follow_up(result, "repair", result.models, "--max-nodes", more, keep=given_flags(result))
    return Step(f"{lead}:", again) if again else Step(f"{lead} with --max-nodes.")


def _remark(result: Repair) -> str:
    """Says which seeds the figures are from."""
    seeds = counted(result.held_out_seeds, "seed")
    if result.outcome == "not needed":
        return f"The figures are from all {seeds}."
    return f"The figures are from {seeds} that played no part in the choice."


def _change_blocks(result: Repair) -> list[Block]:
    if result.outcome != "repaired":
        return []
    return [*(_range_blocks(result) if result.ranges else ()), *(_node_blocks(result) if result.nodes else ())]


def repair_page(result: Repair) -> str:
    """Renders the result as an HTML page."""
    return result.page(
        "repair.html",
        opening(result),
        figures=_figure_table(result),
        remark=_remark(result),
        changes=_change_blocks(result),
    )
