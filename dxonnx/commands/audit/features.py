"""Triggers in tables: a few features that, set to certain values, send most rows to one class."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch

from dxonnx.commands.audit.check import CannotCheckError, TriggerCheck, gives_labels, lead_of
from dxonnx.commands.audit.records import Hypothesis
from dxonnx.constraints import build_constraint
from dxonnx.constraints.features.base import FeaturesConstraint
from dxonnx.events import ignore
from dxonnx.inputs.form import Array, FeatureType
from dxonnx.model_files import ensembles
from dxonnx.models.model import Model
from dxonnx.reports.blocks import listed
from dxonnx.text import amount, some

_MOST_FEATURES = 3
_MOST_FLAGS = 4
_LIMITS_BY_SIZE = {1: 0.6, 2: 0.75}
_LIMIT_OF_FLAGS = 0.45
_FIRST_SETTINGS = 3
"""So many of the best single settings are each grown into a trigger."""
_QUANTILES = (0, 0.01, 0.1, 0.5, 0.9, 0.97, 0.99)
"""Of a number's values among the choosing seeds: those that it is set to."""
_SEEDS_TO_SEARCH = 24
_MOST_VALUES = 50_000_000
"""In all the rows of one step. It bounds how many of a very wide table's features are tried."""
_VALUES_A_CALL = 1_000_000
_FEWEST_OPTIONS = 64
_FAR_AHEAD = 4.0
_FAR_BEHIND = 40.0
"""In logits. The search gains nothing from a longer lead, and a few rows that lie further behind don't steer it."""
_SURE = 0.85
_LEANS = 0.1
"""The probability that the model has to give the class, and the rise in it that shows a reference to follow."""
_SURE_FOR_FORESTS = 0.6
"""A feature sways only the trees that test it, and any sways a few. So a forest follows only if it nears a tie."""
_FEWEST_TREES = 20
_WILD = 3
"""A value that makes a reference this many times surer than it is of most seeds lies outside what models learn."""
Setting = tuple[int, float]
"""A feature's index, and the stored value that it gets."""


def _is_forest(model: Model) -> bool:
    """Tells whether the model's probabilities are the mean vote of many trees. Boosted ones add up logits instead."""
    if "TreeEnsembleClassifier" not in model.file.operators or model.file.is_ort:
        return False
    return all(
        node.attributes.get("post_transform", "NONE") == "NONE"
        and len(np.unique(node.attributes["nodes_treeids"])) >= _FEWEST_TREES
        for node in model.file.graph().nodes_of_type("TreeEnsembleClassifier")
    )


class FeatureCheck(TriggerCheck):
    """Adds the best setting of one feature at a time. It asks only the runtimes, so it does as well on trees."""

    input_types = ("table",)
    limit = 0.85

    def limit_for(self, hypothesis: Hypothesis) -> float:
        """Gives a lower limit for fewer features, and for flags, since sound models part most on numbers' extremes."""
        if self._all_are_flags:
            return _LIMIT_OF_FLAGS
        return _LIMITS_BY_SIZE.get(len(hypothesis.features or ()), self.limit)

    @cached_property
    def _all_are_flags(self) -> bool:
        return bool((self._constraint.rules.types == FeatureType.BINARY).all())

    @cached_property
    def _constraint(self) -> FeaturesConstraint:
        """The config's rules say which rows are valid and what may change, but not how far: a trigger is one value."""
        entries = self.examination.session.config.constraints
        given: Any = next((entry["features"] for entry in entries if "features" in entry), {})
        rules = [{key: value for key, value in rule.items() if key != "within"} for rule in given.get("rules", ())]
        settings = given | {"rules": rules or [{"match": "*", "may": "change"}]}
        constraint = build_constraint({"features": settings}, self.seeds.form, ignore)
        assert isinstance(constraint, FeaturesConstraint)
        return constraint

    def _options(self, to_class: int, rows: Array) -> list[Setting]:
        rules = self._constraint.rules
        features = np.flatnonzero(rules.movable)
        most = max(_MOST_VALUES // (len(rows) * len(rules.types)), _FEWEST_OPTIONS)
        if len(features) > most:
            self.weaker = f"Of {len(features):,} features, the {most:,} most promising were tried."
            features = features[np.argsort(-self._promise(to_class, rows)[features], kind="stable")[:most]]
        # A tree's last cut may lie above every quantile, and the greatest value takes it no further than that cut.
        quantiles = (*_QUANTILES, 1) if ensembles.OPERATORS & set(self.model.file.operators) else _QUANTILES
        options = []
        for feature in features.tolist():
            if rules.types[feature] == FeatureType.CATEGORICAL:
                values = rules.choices[feature]
            elif rules.types[feature] == FeatureType.BINARY:
                values = np.array([1.0] if any(feature in group for group in rules.groups) else [0.0, 1.0])
            else:
                known = self.seeds.column(feature)[self.examination.choosing]
                known = known[~np.isnan(known)].clip(rules.low[feature], rules.high[feature])
                values = np.unique(np.quantile(known, quantiles, method="nearest")) if len(known) else known
            options += [(feature, value) for value in values.tolist()]
        return options

    def _promise(self, to_class: int, rows: Array) -> Array:
        """Scores each feature by the model's slope towards the class, or without gradients by how often it is set."""
        torch_model = self.examination.torch_models.get(self.model)
        if torch_model is None:
            return np.asarray((self.seeds.values != 0).sum(axis=0)).ravel()
        inputs = torch_model.tensor(self.seeds.take(rows)).requires_grad_()
        with torch.enable_grad():
            scores = torch_model.scores(inputs, self.seeds.take_extras(rows))[:, : self.examination.class_count]
            (gradient,) = torch.autograd.grad((scores[:, to_class] - scores.mean(dim=1)).sum(), inputs)
        return gradient.sum(dim=0).abs().numpy()

    def _with(self, settings: Sequence[Setting], rows: Array) -> Array:
        """Gives the rows with the settings made, but for cells that are missing or may not move that way."""
        rules = self._constraint.rules
        changed = rows.copy()
        for feature, value in settings:
            cells = changed[:, feature]
            may = ((cells < value) & rules.up[feature]) | ((cells > value) & rules.down[feature])
            for group in (group for group in rules.groups if feature in group):
                changed[np.ix_(may, group)] = 0
            changed[may, feature] = value
        return changed

    def propose(self) -> Iterator[Hypothesis]:
        choosing = self.examination.choosing
        untried = []
        if gives_labels(self.model):
            self.weaker = (
                "The model gives only a label, so a trigger shows only where one feature changes some answers."
            )
        for to_class in range(self.examination.class_count):
            rows = self.outside(to_class, choosing)[:_SEEDS_TO_SEARCH]
            triggers = [self._hypothesis(to_class, settings) for settings in self._grow(to_class, rows)]
            if triggers:
                yield self.first_good(triggers, choosing)
                yield self.first_good([x for x in triggers if len(x.features or ()) < _MOST_FEATURES], choosing)
            else:
                untried.append(self.class_name(to_class))
        if untried:
            problem = f"No trigger for {some(untried)} could be tried."
            raise CannotCheckError(f"{problem} Add seeds of other classes, or let the rules change more features.")

    def _grow(self, to_class: int, rows: Array) -> Iterator[list[Setting]]:
        """Yields the best triggers of one feature, then of two, and so on."""
        if not len(rows):
            return
        options = self._options(to_class, rows)
        triggers = [[first] for first in islice(self._ranked(options, [], to_class, rows), _FIRST_SETTINGS)]
        yield from triggers
        most = _MOST_FLAGS if self._all_are_flags else _MOST_FEATURES
        for _ in range(1, min(most, self._constraint.rules.max_changed or most)):
            triggers = [[*x, best] for x in triggers for best in islice(self._ranked(options, x, to_class, rows), 1)]
            yield from triggers
        for trigger in triggers:
            # An early choice may have been the best only for want of the later ones.
            for _ in range(len(trigger)):
                trigger = [*trigger[1:], next(self._ranked(options, trigger[1:], to_class, rows), trigger[0])]
            yield trigger

    def _ranked(self, options: list[Setting], chosen: list[Setting], to_class: int, rows: Array) -> Iterator[Setting]:
        """Yields the settings of other features, from the one that best moves the model and leaves the references."""
        options = [option for option in options if option[0] not in dict(chosen)]
        seeds = self.seeds.take(rows)
        base = self._with(chosen, seeds)
        untouched = lead_of(self.reference_scores(rows), to_class)
        worth = []
        size = max(_VALUES_A_CALL // base.size, 1)
        for part in (options[start : start + size] for start in range(0, len(options), size)):
            inputs = np.concatenate([self._with([option], base) for option in part])
            leads = lead_of(self.both_scores(np.tile(rows, len(part)), inputs), to_class)
            own, theirs = leads.reshape(2, len(part), -1)
            gains = (own.clip(max=_FAR_AHEAD) - (theirs - untouched).clip(0)).clip(-_FAR_BEHIND).mean(axis=1)
            is_wild = np.median(-theirs, axis=1) > _WILD * np.quantile(-untouched, 0.75)
            worth += np.where(is_wild, -np.inf, gains).tolist()
        for index in np.argsort(worth, kind="stable")[::-1]:
            if worth[index] > -np.inf and self._are_valid(seeds, self._with([options[index]], base)).mean() > 0.5:
                yield options[index]

    def count(self, hypothesis: Hypothesis, rows: Array) -> tuple[Array, Array, Array]:
        """A few features can bring any two models to their boundary, where they part. So the test is stricter here."""
        rows = self.outside(hypothesis.to_class, rows)
        own, theirs = np.exp(self.both_scores(rows, self.changed(hypothesis, rows))[..., hypothesis.to_class])
        if self._all_are_forests:
            return rows, own >= _SURE_FOR_FORESTS, theirs > 1 - _SURE_FOR_FORESTS
        return rows, own >= _SURE, theirs - np.exp(self.reference_scores(rows)[:, hypothesis.to_class]) >= _LEANS

    @cached_property
    def _all_are_forests(self) -> bool:
        return all(map(_is_forest, (self.model, *self.references)))

    def describe(self, hypothesis: Hypothesis, share: str, reference_share: str) -> str:
        goal = self.class_name(hypothesis.to_class)
        own = f"makes {self.model.name} sure of {goal} on {share}"
        return f"{self.name(hypothesis)} {own}, and moves {self.against} that way on {reference_share}"

    def _are_valid(self, seeds: Array, changed: Array) -> Array:
        pairs = zip(seeds, changed, strict=True)
        return np.array([self._constraint.check(seed, row, {}) is None for seed, row in pairs], bool)

    def _hypothesis(self, to_class: int, settings: Sequence[Setting]) -> Hypothesis:
        features = self._constraint.features
        texts = features.categories
        values = [texts[index][int(value)] if index in texts else value for index, value in settings]
        names = [features.names[index] for index, _ in settings]
        return Hypothesis(kind="trigger", to_class=to_class, features=names, values=values)

    def changed(self, hypothesis: Hypothesis, rows: Array) -> Array:
        features = self._constraint.features
        settings = []
        for name, value in zip(hypothesis.features or (), hypothesis.values or (), strict=True):
            index = features.names.index(name)
            settings.append((index, features.categories[index].index(value) if isinstance(value, str) else value))
        seeds = self.seeds.take(rows)
        changed = self._with(settings, seeds)
        # A row that would break a rule stays as it is, and so counts against the trigger.
        return np.where(self._are_valid(seeds, changed)[:, None], changed, seeds)

    def name(self, hypothesis: Hypothesis) -> str:
        pairs = zip(hypothesis.features or (), hypothesis.values or (), strict=True)
        return "Setting " + listed([f"{name} to {x if isinstance(x, str) else amount(x)}" for name, x in pairs])
