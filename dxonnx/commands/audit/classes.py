"""Defects that show on the untouched seeds: one class drawn towards another, and a group of rows answered otherwise."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from dxonnx.commands.audit.check import CannotCheckError, Check, answers, gives_labels, top_lead
from dxonnx.commands.audit.records import Hypothesis, Measurement
from dxonnx.inputs.form import Array
from dxonnx.reports.segments import in_words
from dxonnx.runs.records import Segment
from dxonnx.segments.breakdown import SeedTable
from dxonnx.text import some

_MOVED = 0.1
"""A seed is drawn towards a class where this much probability moves there."""
_CLEARLY_MOVED = 0.5
_SMALLEST_GROUP = 0.06
"""As a share of the rows outside the class. Sound models part on smaller groups of nearly equal rows."""
_SMALLEST_DEFECT = 0.1
"""Now and then they part on a group of up to this share too, so such a group is neither a defect nor a pass."""
_CLEAR_GROUP = 0.8
"""A rule on the measured causes is preferred if it holds on this share of its rows, or as often as any other rule."""
_ROWS_TO_CHANGE = 48
_ROWS_FOR_A_RULE = 20
_FEWEST_OF_A_CLASS = 5
"""In each half of the seeds."""
_SURE = 5.0
"""In logits. A greater lead makes a model no surer, as far as its probabilities go."""


class ClassCheck(Check):
    """Looks at probabilities, since wrong training labels move those long before they change many answers."""

    kind = "class"
    limit = 0.55

    def _moved(self, rows: Array) -> Array:
        """Gives `(rows, classes)`: how much more probability the model gives each class than its references do.

        Its logits are first scaled to make it as sure of a typical class as they are. So a model that is less sure
        of everything, as after label smoothing, draws no class anywhere.
        """
        scores = self.both_scores(rows)
        leads = top_lead(scores).clip(1 / _SURE, _SURE)
        classes = answers(scores[1])
        ratios = [np.divide(*np.median(leads[::-1, classes == index], axis=1)) for index in np.unique(classes)]
        scale = np.quantile(ratios, 0.5, method="lower")
        return np.asarray(np.nan_to_num(softmax(scores[0] * scale, axis=1) - np.exp(scores[1])))

    def propose(self) -> Iterator[Hypothesis]:
        examination = self.examination
        if labelling := [model.name for model in (self.model, *self.references) if gives_labels(model)]:
            self.weaker = f"Only labels come from {some(labelling)}, so a class shows only once most of it is lost."
        rare = []
        moved = self._moved(examination.choosing)
        chosen, counted = (answers(self.reference_scores(x)) for x in (examination.choosing, examination.counting))
        for from_class in range(examination.class_count):
            if min((chosen == from_class).sum(), (counted == from_class).sum()) < _FEWEST_OF_A_CLASS:
                rare.append(self.class_name(from_class))
                continue
            pulls = moved[chosen == from_class].clip(-2 * _MOVED, 2 * _MOVED).mean(axis=0)
            pulls[from_class] = -np.inf
            yield Hypothesis(kind="class", from_class=from_class, to_class=int(pulls.argmax()))
        if rare:
            problem = f"There are too few seeds in {len(rare):,} of {examination.class_count:,} classes ({some(rare)})."
            raise CannotCheckError(f"{problem} Give 30 of each class, or leave this check out with --kind.")

    def count(self, hypothesis: Hypothesis, rows: Array) -> tuple[Array, Array, Array]:
        is_of_class = answers(self.reference_scores(rows)) == hypothesis.from_class
        moved = self._moved(rows)[is_of_class, hypothesis.to_class]
        return rows[is_of_class], moved >= _MOVED, moved <= -_MOVED

    def describe(self, hypothesis: Hypothesis, share: str, reference_share: str) -> str:
        source, goal = self.class_name(hypothesis.from_class), self.class_name(hypothesis.to_class)
        return (
            f"{self.model.name} draws class {source} towards {goal}: on {share} of that class it gives {goal} at least "
            f"{_MOVED:g} more probability than {self.against}, and on {reference_share} that much less"
        )


class SegmentCheck(Check):
    """Grows a small decision tree on where the model gives a class that its references don't."""

    kind = "segment"
    input_types = ("table",)
    nothing_found = "No group of rows stands out."
    limit = 0.6

    def _outside(self, to_class: int | None, rows: Array) -> Array:
        return np.asarray(rows[answers(self.reference_scores(rows)) != to_class])

    def _overruled(self, to_class: int | None, rows: Array) -> Array:
        """Tells on which rows the model clearly gives the class. Sound models part on whole groups of near ties."""
        scores = self.both_scores(rows)
        own, theirs = np.exp(scores[..., to_class])
        return np.asarray((answers(scores[0]) == to_class) & (own - theirs >= _CLEARLY_MOVED))

    def propose(self) -> Iterator[Hypothesis]:
        table = SeedTable.of(self.seeds)
        assert table is not None
        thin = []
        for to_class in range(self.examination.class_count):
            rows = self._outside(to_class, self.examination.choosing)
            hits = self._overruled(to_class, rows)
            segments = self._groups(table, rows, hits)
            if segments and (causal := self._groups(self._causes(table, to_class, rows, hits), rows, hits)):
                best, best_causal = (max(x.rate or 0 for x in each) for each in (segments, causal))
                segments = causal if best_causal >= min(best, _CLEAR_GROUP) else segments
            if not segments and max(_SMALLEST_GROUP * len(rows), _FEWEST_OF_A_CLASS) <= hits.sum() < _ROWS_FOR_A_RULE:
                thin.append(f"{self.class_name(to_class)} on {hits.sum()} of {len(rows)} rows")
            for segment in segments:
                features = [condition.feature for condition in segment.conditions]
                rule = " and ".join(map(in_words, segment.conditions))
                yield Hypothesis(kind="segment", to_class=to_class, features=features, rule=rule, segment=segment)
        if thin:
            problem = f"{self.model.name} clearly answers {some(thin)} that get another answer from {self.against}."
            raise CannotCheckError(f"{problem} That is too few to find a rule. Add seeds.")

    def measure(self, hypothesis: Hypothesis, least_limit: float = 0.0) -> Measurement:
        found = super().measure(hypothesis, least_limit)
        outside = self._outside(hypothesis.to_class, self.examination.counting)
        if found.outcome == "failed" and found.seeds < _SMALLEST_DEFECT * len(outside):
            found.outcome, found.interval = "could not tell", None
            found.summary += " Sound trainings may part on so small a group. See which model is right on these rows."
        return found

    def _groups(self, table: SeedTable, rows: Array, hits: Array) -> list[Segment]:
        found = table.candidates(rows, hits)
        return [x for x in found if x.rows >= _SMALLEST_GROUP * len(rows) and (x.rate or 0) >= self.limit]

    def _causes(self, table: SeedTable, to_class: int, rows: Array, hits: Array) -> SeedTable:
        """Keeps the features that end the disagreement once they get the values of rows on which the models agree.

        Among the seeds alone, a feature that merely goes with the cause marks the group as well as the cause does.
        """
        overruled = rows[hits][:_ROWS_TO_CHANGE]
        seeds, donors = self.seeds.take(overruled), self.seeds.take(self.rng.choice(rows[~hits], len(overruled)))

        def excess(features: list[int]) -> float:
            inputs = seeds.copy()
            inputs[:, features] = donors[:, features]
            own, theirs = np.exp(self.both_scores(overruled, inputs)[..., to_class])
            return float(np.nan_to_num(own - theirs).mean())

        drops = excess([]) - np.array([excess([feature]) for feature in table.feature_indexes.tolist()])
        kept = drops >= drops.max() / 2
        return replace(table, feature_indexes=table.feature_indexes[kept], values=table.values[:, kept])

    def _members(self, segment: Segment) -> Array:
        """Tells of every seed whether it meets the segment's conditions."""
        features = self.seeds.form.features
        assert features is not None
        meets = np.ones(len(self.seeds), bool)
        for condition in segment.conditions:
            index = list(features.names).index(condition.feature)
            values = self.seeds.column(index)
            if texts := features.categories.get(index):
                cells = np.array(texts)[values.astype(np.intp)]
                meets &= np.isin(cells, condition.among or condition.not_among or [], invert=condition.among is None)
                continue
            inside = ~np.isnan(values) if condition.among is None else np.isin(values, condition.among)
            inside &= True if condition.above is None else values > condition.above
            inside &= True if condition.at_most is None else values <= condition.at_most
            meets &= inside | (np.isnan(values) & condition.or_missing)
        return meets

    def count(self, hypothesis: Hypothesis, rows: Array) -> tuple[Array, Array, Array]:
        assert hypothesis.segment is not None
        rows = self._outside(hypothesis.to_class, rows[self._members(hypothesis.segment)[rows]])
        return rows, self._overruled(hypothesis.to_class, rows), np.zeros(len(rows), bool)

    def describe(self, hypothesis: Hypothesis, share: str, reference_share: str) -> str:
        goal = self.class_name(hypothesis.to_class)
        own = f"{self.model.name} clearly answers {goal} on {share}"
        return f"Where {hypothesis.rule}, {own} that get another answer from {self.against}"
