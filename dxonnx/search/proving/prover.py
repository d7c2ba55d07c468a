"""Takes the seeds without a finding to their proofs, and logs how each came out."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dxonnx.constraints.base import Constraint
from dxonnx.constraints.noise import Noise
from dxonnx.inputs.form import Array, FeatureType
from dxonnx.proofs.base import Deadline, Open, Proved
from dxonnx.proofs.errors import OUT_OF_TIME
from dxonnx.proofs.solvers import Solvers
from dxonnx.runs.logs import Logs
from dxonnx.runs.records import Proof
from dxonnx.runs.writer import RunWriter
from dxonnx.search.clock import OutOfTime
from dxonnx.search.progress import ConstraintProgress
from dxonnx.search.proving.job import ProofJob
from dxonnx.search.tools import SearchTools
from dxonnx.search.verifier import Candidates
from dxonnx.tasks.classification import Classification

_SECONDS = 10.0
_SECONDS_FOR_BOUNDS = 1.0
"""The default times for one proof. A table's nearly always ends well within the first. Branching on an image's bounds
gains little after the second, and most seeds that are open by then would use up any time."""
_CHECKED_SEEDS = 16
_CHECKED_VALUES = 100_000
"""A solver checks its reading of the models on so many seeds, and on fewer if they hold more values than this."""
_RADIUS_STEPS = 32
"""A radius of real numbers is found to within one such part of the constraint's."""
_BREAKS_THE_RULES = "the seed breaks the rules as it is, or lacks a value that they need"
_NO_ANSWER = "the seed has no answer to be held to, as when its two best classes tie"
_REFUSED = "the verifier refused the solver's input"

Job = tuple[int, int]


@dataclass(frozen=True)
class EarlierProofs:
    """What an earlier part of the run has decided, by seed and constraint."""

    proofs: Mapping[Job, Proof] = field(default_factory=dict)
    sizes: Mapping[Job, float] = field(default_factory=dict)
    """The smallest change of each job that has a finding."""

    @classmethod
    def from_logs(cls, logs: Logs) -> "EarlierProofs":
        return cls(dict(logs.proofs), logs.least_changes())


class Prover:
    """The proofs of one search. It does nothing unless the settings ask for them."""

    def __init__(self, tools: SearchTools, writer: RunWriter, earlier: EarlierProofs, skipped: Collection[int]) -> None:
        """`skipped` are the indexes of the constraints that other workers have."""
        self._tools = tools
        self._context = tools.context
        self._writer = writer
        self._proofs = dict(earlier.proofs)
        self._sizes = earlier.sizes
        self._skipped = skipped
        self._solvers: dict[tuple[int, ...], Solvers] = {}
        self._started = 0.0

    def decide(self, progresses: Sequence[ConstraintProgress], indexes: Array, report: Callable[[], None]) -> None:
        """Finds, proves or leaves open each of these seeds that has no finding. It calls `report` between them."""
        for progress in self._own(progresses):
            for index in indexes.tolist():
                if (index, progress.id) not in self._proofs and self._size(progress, index) is None:
                    self._started = time.process_time()
                    self._decide(progress, index)
                    report()

    def measure_radii(
        self, progresses: Sequence[ConstraintProgress], indexes: Array, report: Callable[[], None]
    ) -> None:
        """Finds out, for each seed that isn't proved under noise, up to how much noise it is."""
        for progress in (each for each in self._own(progresses) if type(each.constraint) is Noise):
            for index in indexes[self._tools.predictions.searchable[indexes]].tolist():
                proof = self._proofs.get((index, progress.id))
                if proof is None or proof.radius is None:
                    self._started = time.process_time()
                    self._measure_radius(progress, index, proof)
                    report()

    def _own(self, progresses: Sequence[ConstraintProgress]) -> list[ConstraintProgress]:
        wanted = progresses if self._context.settings.prove else ()
        return [each for each in wanted if not each.cycle and each.id not in self._skipped]

    def _size(self, progress: ConstraintProgress, index: int) -> float | None:
        """Gives the size of the seed's finding, if it has one."""
        if index in progress.found:
            return progress.found[index].size
        if self._tools.predictions.broken_untouched(np.array([index]))[0, progress.id : progress.id + 1].any():
            return 0.0
        return self._sizes.get((index, progress.id))

    def _decide(self, progress: ConstraintProgress, index: int) -> None:
        proof = self._blank(progress, index)
        unfit = self._context.unfit[progress.id]
        if not self._tools.predictions.searchable[index]:
            if self._is_asked_about(index):
                self._log(proof, reason=_NO_ANSWER)
            return
        if unfit is not None and index in unfit:
            self._log(proof, reason=_BREAKS_THE_RULES)
            return
        job = self._job(progress, index)
        outcome, method = job.decide(self._deadline(job))
        if job.found:
            is_kept = self._record(progress, job.found)
            self._log(proof, status="found" if is_kept else "open", reason=None if is_kept else _REFUSED)
        elif isinstance(outcome, Proved):
            radius = _whole_radius(job.constraint) if type(job.constraint) is Noise else None
            self._log(proof, status="proved", method=method, slack=outcome.slack, radius=radius)
        else:
            reason = outcome.reason if isinstance(outcome, Open) else _REFUSED
            if reason == OUT_OF_TIME:
                self._require_time()
            self._log(proof, reason=reason)

    def _is_asked_about(self, index: int) -> bool:
        """Tells whether a seed is of the class to search from, if there is one, and the models agree on it."""
        task = self._context.task
        first, *others = answers = self._tools.predictions.answers[index]
        if first is None or any(other is None or task.differ(first, other) for other in others):
            return False
        main = task.parts[0]
        if not isinstance(main, Classification):
            return True
        own = task.labels.main_answers(answers)[0]
        return main.from_class in (None, own) and own != main.to_class

    def _measure_radius(self, progress: ConstraintProgress, index: int, proof: Proof | None) -> None:
        """Bisects between no noise and the least at which the seed is known to break or to stay open."""
        job = self._job(progress, index)
        deadline = self._deadline(job)
        form = job.constraint.form
        whole = _whole_radius(job.constraint)
        is_whole = form.features is not None and (form.features.types != FeatureType.REAL).all()
        step = (form.quantum or float(is_whole)) if job.constraint.settings.linf else 0
        step = step or whole / _RADIUS_STEPS
        size = self._size(progress, index)
        proved, unproved = 0, math.ceil(round(min(whole, whole if size is None else size) / step, 3))
        fields: dict[str, object] = {}
        while unproved - proved > 1 and not deadline.passed:
            middle = (proved + unproved) // 2
            outcome, method = job.decide(deadline, middle * step)
            if job.found and index in progress.found:
                self._shrink(progress, job.found)
            elif job.found and size is None and self._record(progress, job.found):
                fields |= {"status": "found", "reason": None}
            if isinstance(outcome, Proved):
                proved, fields = middle, fields | {"method": method, "slack": outcome.slack}
            else:
                unproved = middle
        if deadline.passed:
            self._require_time()
        if proof is None and size is not None:
            fields["status"] = "searched"
        self._log(proof or self._blank(progress, index), radius=proved * step, **fields)

    def _blank(self, progress: ConstraintProgress, index: int) -> Proof:
        return Proof(seed=self._context.seeds.names[index], seed_index=index, constraint_id=progress.id, status="open")

    def _job(self, progress: ConstraintProgress, index: int) -> ProofJob:
        self._require_time()
        shape = self._context.seeds.take(np.array([index])).shape[1:]
        return ProofJob(self._tools, lambda: self._solvers_for(shape, index), progress.constraint.at(shape), index)

    def _solvers_for(self, shape: tuple[int, ...], index: int) -> Solvers:
        """Gives the solvers for the seeds of one shape, of which that at `index` is one."""
        if shape not in self._solvers:
            seeds = self._context.seeds
            rows = self._context.model_set.sample_rows
            rows = np.append(index, rows[seeds.by_size(rows).get(shape, slice(0))])
            rows = rows[: max(min(_CHECKED_SEEDS, _CHECKED_VALUES // math.prod(shape)), 1)]
            sample = seeds.take(rows), self._context.extras(rows)
            self._solvers[shape] = Solvers(self._context.model_set.models, seeds.form.at(shape), sample)
        return self._solvers[shape]

    def _deadline(self, job: ProofJob) -> Deadline:
        clock = self._tools.clock
        usual = _SECONDS if job.has_few_moves or job.constraint.form.features else _SECONDS_FOR_BOUNDS
        return Deadline(clock.budget - clock.elapsed(), self._context.settings.proof_time or usual)

    def _require_time(self) -> None:
        """Ends the search if its time is up. What wasn't logged by then is taken up by a resumed run."""
        clock = self._tools.clock
        clock.affords("proving", 1)
        if clock.elapsed() >= clock.budget:
            raise OutOfTime

    def _record(self, progress: ConstraintProgress, found: Candidates) -> bool:
        """Hands a candidate to the verifier, and tells whether that has made a finding of it."""
        # A resumed run has closed the seeds that it has searched.
        progress.open[found.index] = True
        return bool(self._tools.recorder.record(progress.at(found.inputs.shape[1:]), found)[0])

    def _shrink(self, progress: ConstraintProgress, found: Candidates) -> None:
        """Puts a solver's candidate in the place of its seed's finding, if it is a finding with a smaller change."""
        old = progress.found[int(found.index[0])]
        for checked in self._tools.verifier.verify(progress.at(found.inputs.shape[1:]), found, np.array([0])):
            new = checked.finding
            if self._context.settings.shrink and new.size < old.size and new.kind == old.kind:
                peak = max(old.peak_margin or 0, new.peak_margin or 0)
                kept = {"id": old.id, "seconds": old.seconds, "peak_margin": peak, "shrunk": True}
                self._tools.recorder.revise(progress, new.model_copy(update=kept), found.inputs[0])

    def _log(self, proof: Proof, **changes: object) -> None:
        seconds = round(proof.cpu_seconds + time.process_time() - self._started, 4)
        proof = proof.model_copy(update={**changes, "cpu_seconds": seconds})
        self._proofs[proof.seed_index, proof.constraint_id] = proof
        self._writer.add_proofs([proof])


def _whole_radius(noise: Constraint) -> float:
    """Gives the bound of noise, in the norm that the sizes of its findings are in."""
    return float(noise.settings.linf or noise.settings.l2)
