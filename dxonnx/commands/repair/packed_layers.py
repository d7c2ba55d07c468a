"""Chooses which of a text generator's 4-bit layers go back to float.

Every such layer does some harm, and a trial that builds a file of its own takes seconds. So all the trials run in one
graph that holds each layer in both forms, and the layers are ranked by the KL divergence that each causes alone. The
rounding errors of different layers are independent, so those divergences about add up.
"""

import heapq
import itertools
import time
from collections.abc import Collection, Iterator, Sequence
from typing import cast

import numpy as np

from dxonnx.causes.pairing import Block, Pairing
from dxonnx.causes.search import TrialResult
from dxonnx.causes.splice import SWITCHES, Plan, switchable
from dxonnx.commands.diff.generation.comparison import GenerationComparison, generator
from dxonnx.commands.diff.steps import DiffPipeline
from dxonnx.commands.diff.trials import Trials
from dxonnx.commands.repair.figures import changes_of
from dxonnx.commands.repair.records import RepairChanges
from dxonnx.errors import ModelError
from dxonnx.events import Listener, Note, Progress
from dxonnx.inputs.form import Array
from dxonnx.models.model import Model
from dxonnx.runs.records import Cause
from dxonnx.tasks.divergence import compare_positions
from dxonnx.text import counted

_RANKING_SHARE = 0.7
"""The rest of the time finds how many of the ranked layers it takes."""
_PACKED = ("MatMulNBits", "MatMulBnb4", "GatherBlockQuantized")
_RANKING_TEXTS = 3
_RANKING_TOKENS = 32
"""So many from the start of each. The worst layers stand out on few tokens, and the others' order matters little."""
_DECIDING_TOKENS = 256
_PARTS_A_CUT = 4
"""Measuring every layer then takes a third more trials than there are layers, and an outlier is found in a dozen."""
_CAUSES_APART = 5
_BUILDER = "onnxruntime-genai"


def has_packed_layers(diff: DiffPipeline, copy: Model) -> bool:
    """Tells whether a copy generates text, and keeps its layers' weights packed."""
    is_generator = isinstance(diff.comparisons[copy][0], GenerationComparison)
    return is_generator and any(kind in copy.file.operators for kind in _PACKED)


class PackedLayers:
    """Ranks a copy's packed layers on some of the seeds, and takes the worst until it passes."""

    def __init__(self, diff: DiffPipeline, copy: Model, rows: Array, events: Listener) -> None:
        """`rows` are the seeds that may choose, the worst first."""
        original = diff.model_set.models[0]
        self._copy, self._events = copy, events
        self.pairing = pairing = Pairing(original, copy, original.adapter.to_learn_from(diff.seeds), (), lambda: None)
        producers = {block: pairing.activations[block.results[0]].producer for block in pairing.blocks}
        self._nodes = {block: node for block, node in producers.items() if node and node.op_type in _PACKED}
        """The copy's node for each layer."""
        self.layers = list(self._nodes)
        if not self.layers:
            problem = f"No packed layer of {copy.name} can be matched with a layer of {original.name}."
            raise ModelError(problem, "Name the float file of the same exporter as the original.")
        self.trial_count = 0
        file = copy.file.edited(switchable(pairing, self.layers))
        self._switchboard = copy.running(file, copy.runtime.open_edit(file))
        windows = cast(GenerationComparison, diff.comparisons[copy][0]).windows
        own = {row: [window for index, window in windows if index == row] for row in rows.tolist()}
        lengths = np.array([sum(len(each.ids) - each.first for each in own[row]) for row in rows.tolist()])
        # The worst seeds alone would ask for more layers than the text at large needs.
        order = np.random.default_rng(0).permutation(len(rows))
        deciding = rows[order[: np.searchsorted(lengths[order].cumsum(), _DECIDING_TOKENS) + 1]]
        self._trials = Trials(diff, copy, deciding, true_halves=False)
        longest = rows[np.argsort(-lengths.clip(max=_RANKING_TOKENS), kind="stable")[:_RANKING_TEXTS]]
        starts = [(x.ids[None, : x.first + _RANKING_TOKENS], x.first) for row in longest.tolist() for x in own[row][:1]]
        self._texts = [(ids, first, generator(original).read(ids)[0, first:]) for ids, first in starts]

    def choose(self, max_nodes: int, seconds: float) -> tuple[Plan, RepairChanges]:
        """Gives the fewest of the worst layers with which the copy passes, or else as many as are allowed."""
        started = time.thread_time()
        groups = self._ranked(started + _RANKING_SHARE * seconds)
        ranked = [block for _, group in groups for block in group]
        if (measured := sum(len(group) == 1 for _, group in groups)) < len(ranked):
            alone = f"{measured:,} of the {len(ranked):,} packed layers were measured alone, and the others in groups"
            self._events(Note(f"In {seconds:g} s, {alone}. With a longer --max-time, fewer may do."))
        most = min(max_nodes, len(ranked) - 1)
        too_few, enough = 0, most
        while enough - too_few > 1 and (enough == most or time.thread_time() < started + seconds):
            count = (too_few + enough + 1) // 2
            too_few, enough = (too_few, count) if self._measure(ranked[:count]).enough else (count, enough)
        plan = Plan(blocks=frozenset(ranked[:enough]))
        changes = changes_of(self.pairing, plan, plan.blocks)
        changes.causes = list(self._causes(groups, plan))
        if changes.nodes_to_exclude and _BUILDER in self._copy.file.producer:
            changes.builder_option = f"nodes_to_exclude={','.join(changes.nodes_to_exclude)}"
        if enough > len(ranked) / 2:
            spread = f"The harm is spread over most of the {len(ranked):,} packed layers"
            self._events(Note(f"{spread}, so a copy with all of them at 8 bits is likely to be smaller."))
        return plan, changes

    def _with_floats(self, in_float: Collection[Block]) -> Model:
        """Gives the copy with these layers taken from the original."""
        self.trial_count += 1
        self._events(Progress("trying repairs", self.trial_count, max(self.trial_count + 1, len(self.layers))))
        switches = np.array([block in in_float for block in self.layers])
        self._switchboard.adapter.alter_feed = lambda feed: feed | {SWITCHES: switches}
        return self._switchboard

    def _measure(self, in_float: Collection[Block]) -> TrialResult:
        return self._trials.of_model(self._with_floats(set(in_float)))

    def _harm(self, group: Sequence[Block]) -> float:
        """Gives the mean KL divergence with only these layers packed. What isn't finite does the most harm."""
        model = generator(self._with_floats(set(self.layers).difference(group)))
        found = np.concatenate([compare_positions(own, model.read(ids)[0, first:]) for ids, first, own in self._texts])
        return float(np.where(found["finite"][:, 1], np.nan_to_num(found["kl"]), np.inf).mean())

    def _ranked(self, deadline: float) -> list[tuple[float, Sequence[Block]]]:
        """Gives the layers in groups, each with its harm, by their harm a layer.

        Layers of one shape do one job, and start as one group. The worst group is cut up for as long as there is time.
        """
        by_shape: dict[tuple[tuple[int, ...], ...], list[Block]] = {}
        for block in self.layers:
            shapes = tuple(self.pairing.types[name].shape for name in (*block.sources, *block.results))
            by_shape.setdefault(shapes, []).append(block)
        serial = itertools.count()
        waiting: list[tuple[float, int, Sequence[Block]]]
        waiting = sorted((-self._harm(group), next(serial), group) for group in by_shape.values())
        done = []
        while waiting:
            negated, _, group = heapq.heappop(waiting)
            if len(group) == 1 or time.thread_time() > deadline:
                done.append((-negated, group))
                continue
            for indexes in np.array_split(np.arange(len(group)), min(len(group), _PARTS_A_CUT)):
                part = [group[index] for index in indexes]
                heapq.heappush(waiting, (-self._harm(part), next(serial), part))
        return sorted(done, key=lambda each: -each[0] / len(each[1]))

    def _causes(self, groups: Sequence[tuple[float, Sequence[Block]]], plan: Plan) -> Iterator[Cause]:
        """Yields a cause for each of the worst layers that were measured alone, and one for the rest of the plan."""
        apart = [(harm, own[0]) for harm, own in groups if len(own) == 1 and own[0] in plan.blocks][:_CAUSES_APART]
        tokens = counted(sum(len(logits) for *_, logits in self._texts), "token")
        for harm, block in apart:
            yield self._cause([block], f"its packed weights alone cause a KL of {harm:.2g}, on {tokens}")
        named = {block for _, block in apart}
        if rest := [block for block in self.layers if block in plan.blocks - named]:
            yield self._cause(rest, f"their packed weights alone cause a KL of {self._harm(rest):.2g}, on {tokens}")

    def _cause(self, blocks: Sequence[Block], what: str) -> Cause:
        own = [self._nodes[block] for block in blocks]
        where = counted(len(own), "other layer") if own[1:] else f"{own[0].op_type} {own[0].label!r}"
        theirs = [node.label for block in blocks for node in block.named]
        return Cause(nodes=[node.label for node in own], original_nodes=theirs, summary=f"{where}: {what}.")
