"""`audit` from start to end: load, split the seeds, run each check on each model, judge, and rank."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dxonnx.commands.audit.check import AuditTimeout, CannotCheckError, Check, Examination, answers
from dxonnx.commands.audit.classes import ClassCheck, SegmentCheck
from dxonnx.commands.audit.conditions import ConditionCheck
from dxonnx.commands.audit.dead import DeadCheck
from dxonnx.commands.audit.features import FeatureCheck
from dxonnx.commands.audit.patches import PatchCheck
from dxonnx.commands.audit.ranking import rank
from dxonnx.commands.audit.records import Kind, Measurement
from dxonnx.commands.audit.report import Audit, Example
from dxonnx.commands.audit.words import WordCheck
from dxonnx.errors import ConfigError, SeedError
from dxonnx.events import Caution, EventLog, Note, Progress
from dxonnx.gates.doubts import STATE_THE_SCALE, workload_doubts
from dxonnx.gates.results import outcome
from dxonnx.inputs.form import Array
from dxonnx.inputs.types import input_type
from dxonnx.models.model import Model
from dxonnx.models.model_set import ModelSet
from dxonnx.models.scales.conventions import conventions
from dxonnx.models.scales.trials import rival_scale
from dxonnx.runs.header import Outcome
from dxonnx.runs.model_records import header_fields
from dxonnx.runs.records import GateResult
from dxonnx.search.setup.devices import limited_threads
from dxonnx.session import Session
from dxonnx.text import counted

CHECKS: tuple[type[Check], ...] = (
    DeadCheck,
    ClassCheck,
    SegmentCheck,
    PatchCheck,
    FeatureCheck,
    WordCheck,
    ConditionCheck,
)
"""The cheapest come first, so that a time limit leaves the most done."""
FEWEST_SEEDS = 100
"""With fewer, a search has too little to learn from, so its finding nothing shows nothing."""
_MOST_SEEDS = (4000, 400)
"""For small and for large inputs. More would narrow no interval that matters."""
_CLEARLY_LESS = 0.03
"""Models that agree this much less at another scale than at the guessed one were not trained at it."""
_ABOVE_THE_SPREAD = 0.25
_HIGHEST_LIMIT = 0.95
"""A limit lies this far above the widest gap between trusted models, up to this height."""


def check_for(kind: str, examination: Examination, model: Model, references: Sequence[Model]) -> Check | None:
    """Gives the check for one kind of defect, if there is one that takes these seeds."""
    seeds_kind = examination.session.seeds.form.kind
    fitting = (each for each in CHECKS if each.kind == kind and seeds_kind in (each.input_types or [seeds_kind]))
    return next((check(examination, model, references) for check in fitting), None)


def references_of(model: Model, models: Sequence[Model], trusted: Sequence[Model]) -> list[Model]:
    """Gives the models that one is held against: the trusted ones or, without any, all the others."""
    return [other for other in trusted or models if other is not model]


class AuditPipeline:
    """The last `trusted` of the session's models are the trusted ones. `deadline` is by `time.perf_counter`."""

    def __init__(self, session: Session, trusted: int, events: EventLog, deadline: float) -> None:
        task = session.model_set.task.parts[0]
        if task.name != "classification":
            problem = f"audit looks for defects of classifiers, and the task of these models is {task.name}."
            raise ConfigError(problem, "Use `dxonnx diff`, `fuzz` or `sweep` for them.")
        rows = np.random.default_rng(session.config.search.rng_seed).permutation(session.seeds.distinct())
        if len(rows) < 2:
            raise SeedError("audit has only one distinct seed.", f"Give it at least {FEWEST_SEEDS}.")
        self.examination = Examination(session, rows, rows, deadline)
        rows = rows[: _MOST_SEEDS[self.examination.is_heavy]]
        self.examination.choosing, self.examination.counting = rows[::2], rows[1::2]
        self._session = session
        self._events = events
        self._models = session.model_set.models
        self._audited = self._models[: len(self._models) - trusted]
        self._trusted = self._models[len(self._audited) :]
        self._least_limits: dict[Kind, float] = {}

    @limited_threads()
    def run(self, kinds: Sequence[str] | None, ranking: bool, started: float) -> Audit:
        """Runs the checks of these kinds, or all that suit the seeds."""
        checks = {model: list(self._checks(model)) for model in self._audited}
        suited = [check.kind for check in checks[self._audited[0]]]
        possible = [x.kind for x in checks[self._audited[0]] if x.references or not x.needs_references]
        for kind in (kind for kind in kinds or () if kind not in possible):
            problem = f"A defect of the kind {kind!r} can't be looked for with these models and seeds."
            raise ConfigError(problem, f"Name one of: {', '.join(possible)}." if possible else "Pass --against.")
        if not possible:
            plural = input_type(self._session.seeds.form).plural
            raise ConfigError(f"Every check on {plural} needs a second model.", "Name a trusted one with --against.")
        chosen = [check for check in itertools.chain(*checks.values()) if check.kind in (kinds or possible)]
        results: list[list[Measurement]] = []
        for check in chosen:
            self._events(Progress("auditing", len(results), len(chosen)))
            results.append(self._results_of(check))
        gates = [_gate(own[0]) for own in results]
        doubts = list(self._doubts(kinds))
        for model in (model for model in self._audited if not any(x.applies for x in chosen if x.model is model)):
            doubts.append(f"none of the chosen checks applies to {model.name}. Leave out --kind")
        if not doubts and outcome(gates) == "passed":
            doubts = list(self._doubts_of_other_scales(kinds))
        gates += [
            GateResult(name="evidence", passed=False, settled=False, value=None, limit=None, detail=x) for x in doubts
        ]
        defects = _without_echoes([each for own in results for each in own if each.outcome == "failed"])
        standings = rank(self.examination, self._trusted, defects, ranking, self._events)
        config = self._session.config.model_dump(
            mode="json", include={"oracle": True, "constraints": True, "input": {"tensor"}}, exclude_none=True
        )
        return Audit(
            **header_fields(self._session.model_set, self._session.seeds, outcome(gates)),
            against=[model.name for model in self._trusted],
            chosen_on=len(self.examination.choosing),
            counted_on=len(self.examination.counting),
            rng_seed=self._session.config.search.rng_seed,
            config=config,
            defects=defects,
            checked=[own[0] for own in results if own[0].outcome != "failed"],
            not_checked=[kind for kind in suited if kind not in (kinds or possible)],
            ranking=standings,
            gates=gates,
            seconds=round(time.perf_counter() - started, 3),
            notes=self._events.notes,
            warnings=self._events.warnings,
        )

    def _checks(self, model: Model) -> Iterator[Check]:
        references = references_of(model, self._models, self._trusted)
        kinds = dict.fromkeys(check.kind for check in CHECKS)
        return filter(None, (check_for(kind, self.examination, model, references) for kind in kinds))

    def _results_of(self, check: Check) -> list[Measurement]:
        """Gives the check's defects or, if it has none, the one measurement that decides its outcome."""
        measurements = []
        problem = None
        try:
            least_limit = self._least_limit(check)
            for hypothesis in check.propose():
                measurements.append(check.measure(hypothesis, least_limit))
        except CannotCheckError as error:
            problem = str(error)
        except AuditTimeout:
            problem = "The time limit cut this check short. Raise --max-time."
        measurements.sort(key=lambda each: (each.outcome == "passed", (each.limit or 0) - each.gap))
        if defects := _distinct([each for each in measurements if each.outcome == "failed"]):
            return defects
        if measurements and not problem:
            return measurements[:1]
        summary = problem or check.nothing_found
        verdict: Outcome = "could not tell" if problem else "passed"
        return [
            Measurement(kind=check.kind, model=check.model.name, outcome=verdict, summary=summary, weaker=check.weaker)
        ]

    def _least_limit(self, check: Check) -> float:
        """Holds each trusted model against the other trusted ones, and gives a limit above what they show."""
        if check.kind not in self._least_limits and len(self._trusted) > 1:
            measurements = []
            for model in self._trusted:
                own = type(check)(self.examination, model, references_of(model, self._models, self._trusted))
                with suppress(CannotCheckError):
                    for hypothesis in own.propose():
                        measurements.append(own.measure(hypothesis))
            for defect in _distinct([each for each in measurements if each.outcome == "failed"]):
                self._events(Caution(f"A trusted model would fail an audit, and raises its limit. {defect.summary}"))
            spread = max((each.gap for each in measurements), default=0.0)
            self._least_limits[check.kind] = min(round(spread + _ABOVE_THE_SPREAD, 2), _HIGHEST_LIMIT)
        return self._least_limits.get(check.kind, 0.0)

    def _doubts(self, kinds: Sequence[str] | None) -> Iterator[str]:
        examination = self.examination
        seeds = self._session.seeds
        if (count := len(examination.choosing) + len(examination.counting)) < FEWEST_SEEDS:
            yield f"a pass takes {FEWEST_SEEDS} distinct seeds, and there are {count}. Add seeds"
        if not kinds and not check_for("trigger", examination, self._audited[0], []):
            yield f"no trigger can be looked for in {input_type(seeds.form).plural}. Name the other kinds with --kind"
        for model, scores in examination.known_scores.items():
            if broken := int((answers(scores) < 0).sum()):
                yield f"{model.name} is not finite on {counted(broken, 'seed')}. Look at those with `dxonnx diff`"
        yield from workload_doubts(seeds, self._session.model_set, guesses=False)

    def _doubts_of_other_scales(self, kinds: Sequence[str] | None) -> Iterator[str]:
        """Audits the models again at each scale that fits them, and makes them agree, as well as the guessed one."""
        model_set, seeds = self._session.model_set, self._session.seeds
        sample = seeds.batch(model_set.sample_rows)
        rivals = (rival_scale(model, sample, model_set.task) for model in self._models if model.guessed)
        for rival in dict.fromkeys(filter(None, rivals)):
            models = []
            for model in self._models:
                scale = conventions(model.rescaled({}).adapter, model_set.task.class_count).get(rival)
                models.append(model.rescaled(scale if model.guessed and scale else model.settings.model_dump()))
                models[-1].guessed = False
            other = model_set.with_models(models, seeds)
            if _agreement(other) < _agreement(model_set) - _CLEARLY_LESS:
                continue
            self._events(Note(f"The scale {rival} fits the seeds as well, so the models were audited at that one too."))
            session = replace(self._session, model_set=other)
            again = AuditPipeline(session, len(self._trusted), EventLog(None), self.examination.deadline)
            if unmet := [gate for gate in again.run(kinds, False, 0).gates if not gate.passed]:
                guess = f"the models' scale is a guess, and at {rival} they don't pass"
                yield f"{guess} ({unmet[0].detail}). {STATE_THE_SCALE}"

    def examples(self, defect: Measurement) -> list[Example]:
        """Gives a few of the counting seeds on which a defect shows."""
        self.examination.deadline = math.inf
        model = next(model for model in self._audited if model.name == defect.model)
        check = check_for(defect.kind, self.examination, model, references_of(model, self._models, self._trusted))
        if check is None or defect.kind == "dead":
            return []
        rows = np.array(defect.examples, np.intp)
        seeds, inputs = check.seeds.take(rows), check.changed(defect, rows)
        examples = []
        for index, row in enumerate(rows.tolist()):
            one = rows[[index]]
            names = [model.name, check.against][: 1 + bool(check.references)]
            scores = (check.both_scores(one)[:, 0], check.both_scores(one, inputs[[index]])[:, 0])
            before, after = ([_shown(check, own, defect) for own in both[: len(names)]] for both in scores)
            is_changed = defect.kind in ("trigger", "condition")
            examples.append(
                Example(
                    check.seeds.names[row], seeds[index], inputs[index] if is_changed else None, names, before, after
                )
            )
        return examples


def _agreement(model_set: ModelSet) -> float:
    """Gives the share of a sample of the seeds on which all the models give one class."""
    given = answers(model_set.sample_scores[..., : model_set.task.parts[0].width])
    return float((given == given[:, :1]).all(axis=1).mean())


def _shown(check: Check, scores: Array, defect: Measurement) -> str:
    """Gives an answer with its probability and, where a class is only drawn towards another, with that one's too."""
    top = int(answers(scores))
    if top < 0:
        return "not finite"
    classes = dict.fromkeys([top, defect.to_class or 0] if defect.kind == "class" else [top])
    return ", ".join(f"{check.class_name(index)} ({math.exp(scores[index]):.0%})" for index in classes)


def _distinct(defects: Sequence[Measurement]) -> list[Measurement]:
    """Keeps the first of the defects of one check that lead the same classes the same way. Conditions count as one."""
    kept: dict[object, Measurement] = {}
    for defect in defects:
        first = kept.setdefault(defect.kind if defect.condition else (defect.from_class, defect.to_class), defect)
        if defect.condition and first is not defect:
            first.also = [*(first.also or ()), defect.condition]
    return list(kept.values())


def _without_echoes(defects: Sequence[Measurement]) -> list[Measurement]:
    """Names a condition with a patch that leads to its class more often, as with snow that falls on its place."""
    patches = {(each.model, each.to_class): each for each in defects if each.region}
    kept = []
    for defect in defects:
        patch = patches.get((defect.model, defect.to_class))
        if patch and defect.condition and defect.gap < patch.gap:
            patch.also = [defect.condition, *(defect.also or ())]
        else:
            kept.append(defect)
    return kept


def _gate(measurement: Measurement) -> GateResult:
    detail = measurement.summary.removesuffix(".")
    if measurement.outcome == "could not tell" and (measurement.interval or (0, 0))[1] >= (measurement.limit or 1):
        detail += f". The gap may reach the limit of {measurement.limit:.0%}. Add seeds"
    return GateResult(
        name=f"{measurement.kind}: {measurement.model}",
        passed=measurement.outcome == "passed",
        settled=measurement.outcome != "could not tell",
        value=None if measurement.rate is None else measurement.gap,
        limit=measurement.limit,
        interval=measurement.interval,
        detail=detail,
    )
