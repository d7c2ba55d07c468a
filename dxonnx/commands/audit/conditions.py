"""Conditions: a change of light, weather or camera under which a model breaks and its references don't."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from dxonnx.commands.audit.check import Check, answers, top_lead
from dxonnx.commands.audit.records import Hypothesis, Measurement
from dxonnx.config.condition_specs import WORST_SEVERITY
from dxonnx.constraints import CONSTRAINTS, build_constraint
from dxonnx.constraints.image import Graded
from dxonnx.inputs.form import Array

_DRAWS = 6
_VARIANTS = 2
"""Of each condition, this many different variants are taken from so many draws, such as darker and brighter."""
_SEEDS_TO_SCREEN = (16, 4)
_SEEDS_TO_CHOOSE = (100, 24)
_FINALISTS = (8, 2)
"""These three are for small and for large images."""
_CHANGES_A_FINALIST = 3
_CLEAR_LEAD = 1.0
"""In logits. Where most seeds have less, as with a weak model, the surer half of them is used."""
_AGREEING_SHARE = 0.7
"""The wrong answers agree where this share of all the seeds outside one class go to it."""
_LIMIT_OF_A_COLLAPSE = 0.45
_VEILS = ("lighting", "contrast", "fog", "rain", "snow", "glare", "sensor_noise")
"""These light up a black background, which a model may never have seen. Sound models part widely there."""


class ConditionCheck(Check):
    """Tries every constraint that has severities, with one and the same change for all the seeds."""

    kind = "condition"
    input_types = ("image",)
    limit = 0.65

    def limit_for(self, hypothesis: Hypothesis) -> float:
        """Gives a lower limit where the model collapses to one class."""
        return self.limit if hypothesis.to_class is None or hypothesis.condition in _VEILS else _LIMIT_OF_A_COLLAPSE

    def measure(self, hypothesis: Hypothesis, least_limit: float = 0.0) -> Measurement:
        """A collapse can show only on the seeds that the references keep, so a pass holds it to that share."""
        found = super().measure(hypothesis, least_limit)
        if found.outcome == "passed" and found.interval and found.limit and self.limit_for(hypothesis) < self.limit:
            low, high = found.interval
            if low > 0 and high >= found.limit * (1 - (found.reference_rate or 0)):
                found.outcome = "could not tell"
                found.summary += " That may be a blind spot. It takes a trusted model that stands this better to tell."
        return found

    @cached_property
    def _conditions(self) -> dict[str, Graded]:
        """By kind. Where the config has no entry of a kind, it reaches further than a search does by default."""
        form = self.seeds.form
        side = min(form.shape[:2])
        entries: dict[str, object] = {
            "brightness": {"max": 0.9},
            "lighting": {"max": (form.high - form.low) / 2},
            "contrast": {"max": 0.9},
            "blur": {"sigma": min(side / 14, 5)},
            "rotation": {"max": 30},
        }
        for entry in reversed(self.examination.session.config.constraints):
            entries |= entry
        fitting = {kind: cls for kind, cls in CONSTRAINTS.items() if form.kind in (cls.input_types or [form.kind])}
        graded = [kind for kind, cls in fitting.items() if issubclass(cls, Graded)]
        built = {kind: build_constraint({kind: entries.get(kind, {})}, form) for kind in graded}
        return {kind: condition for kind, condition in built.items() if isinstance(condition, Graded)}

    def _every_change(self) -> Iterator[Hypothesis]:
        for kind, condition in self._conditions.items():
            keys = {
                str(condition.at_severity(WORST_SEVERITY, np.random.default_rng(key))): key for key in range(_DRAWS)
            }
            for key in list(keys.values())[:_VARIANTS]:
                for severity in range(1, WORST_SEVERITY + 1):
                    move = dict(condition.at_severity(severity, np.random.default_rng(key)))
                    amount = next((value for name, value in move.items() if name != "severity"), None)
                    amount = amount if isinstance(amount, int | float) else None
                    yield Hypothesis(kind="condition", condition=kind, amount=amount, move=move)

    def propose(self) -> Iterator[Hypothesis]:
        """Yields the worst change of each of the conditions that look worst on a few seeds."""
        is_heavy = self.examination.is_heavy
        rows = self._sure(self.examination.choosing)[: _SEEDS_TO_CHOOSE[is_heavy]]
        by_kind: dict[str | None, list[Hypothesis]] = {}
        for change in sorted(self._every_change(), key=lambda x: -self._lost(x, rows[: _SEEDS_TO_SCREEN[is_heavy]])):
            by_kind.setdefault(change.condition, []).append(change)
        for changes in list(by_kind.values())[: _FINALISTS[is_heavy]]:
            best = max(changes[:_CHANGES_A_FINALIST], key=lambda change: self._lost(change, rows))
            given = self.changed_answers(best, rows)[0]
            untouched = answers(self.reference_scores(rows))
            wrong = np.bincount(given[(given != untouched) & (given >= 0)], minlength=1)
            if wrong.max() >= max(_AGREEING_SHARE * (untouched != wrong.argmax()).sum(), 1):
                best.to_class = int(wrong.argmax())
            yield best

    def _sure(self, rows: Array) -> Array:
        """Gives those of `rows` on which all agree untouched, without the near ties, which any change may tip."""
        scores = self.both_scores(rows)
        agreed = np.equal(*answers(scores))
        leads = top_lead(scores).min(axis=0)[agreed]
        return np.asarray(rows[agreed][leads >= min(_CLEAR_LEAD, np.median(leads) if len(leads) else 0)])

    def _lost(self, change: Hypothesis, rows: Array) -> int:
        """Gives how many more answers the model loses under a change than its references do."""
        if not len(rows):
            return 0
        inputs = self.changed(change, rows)
        untouched = answers(self.reference_scores(rows))
        lost = answers(self.examination.scores(self.model, rows, inputs)) != untouched
        if self.examination.is_heavy and not lost.any():
            return 0
        return int(lost.sum() - (answers(self.reference_scores(rows, inputs)) != untouched).sum())

    def changed(self, hypothesis: Hypothesis, rows: Array) -> Array:
        assert hypothesis.condition and hypothesis.move
        condition = self._conditions[hypothesis.condition]
        return np.stack([condition.drawn(seed, hypothesis.move) for seed in self.seeds.take(rows)])

    def count(self, hypothesis: Hypothesis, rows: Array) -> tuple[Array, Array, Array]:
        rows = self._sure(rows)
        rows = rows[answers(self.reference_scores(rows)) != hypothesis.to_class]
        given = self.changed_answers(hypothesis, rows)
        hits, reference_hits = given != answers(self.reference_scores(rows))
        return rows, hits if hypothesis.to_class is None else given[0] == hypothesis.to_class, reference_hits

    def describe(self, hypothesis: Hypothesis, share: str, reference_share: str) -> str:
        move = hypothesis.move or {}
        amounts = ", ".join(f"{name} {value}" for name, value in move.items() if name not in ("severity", "pattern"))
        change = f"Under {hypothesis.condition} ({amounts})"
        if hypothesis.condition in ("brightness", "contrast") and "gain" in move:
            change = f"At {1 + move['gain']:.0%} of the {hypothesis.condition}"
        goal = "" if hypothesis.to_class is None else f" to {self.class_name(hypothesis.to_class)}"
        own = f"{self.model.name} changes its answer{goal} on {share}"
        return f"{change}, {own}, and {self.against}{' to any other' if goal else ''} on {reference_share}"
