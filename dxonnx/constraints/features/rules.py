"""Resolves a config's patterns into what each feature may do."""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dxonnx.config.feature_specs import FeatureRule, FeaturesSpec, split_within
from dxonnx.constraints.features.relations import MOST_SUGGESTED, Relation, parse_relation
from dxonnx.errors import ConfigError
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.form import Array, Features, FeatureType, InputSpec
from dxonnx.text import folded, some, suggest

_DEFAULT_REACH = 0.1
"""With no rules, the share of its range that a number may move by: enough to matter, and still a like row."""


@dataclass
class Rules:
    """What each feature of a table may do. Arrays have one entry a feature."""

    types: Array
    up: Array
    down: Array
    low: Array
    high: Array
    reach: Array
    """The furthest from the seed's value, as an amount."""
    share: Array
    """The same, as a share of that value. NaN where `reach` holds."""
    choices: dict[int, Array] = field(default_factory=dict)
    """The stored values that each categorical feature may change to."""
    groups: list[Array] = field(default_factory=list)
    relations: list[Relation] = field(default_factory=list)
    max_changed: int | None = None

    @property
    def movable(self) -> Array:
        """Tells for each feature whether it may change at all."""
        return np.asarray((self.up | self.down) & (self.reach > 0))


class _NameMatcher:
    """Finds features by name or glob."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.indexes = {name: index for index, name in enumerate(names)}

    def one(self, pattern: str) -> list[int]:
        """Gives the indexes of the features that one pattern matches."""
        if pattern == "*":
            return list(range(len(self.names)))
        if pattern in self.indexes and len(self.indexes) == len(self.names):
            return [self.indexes[pattern]]
        fits = re.compile(re.escape(pattern) + r"\Z" if pattern in self.indexes else fnmatch.translate(pattern)).match
        return [index for index, name in enumerate(self.names) if fits(name)] or self._in_other_case(pattern)

    def _in_other_case(self, pattern: str) -> list[int]:
        """Matches the pattern whatever the letter case, unless two of those features then have one name."""
        fits = re.compile(fnmatch.translate(pattern), re.IGNORECASE).match
        key = folded(pattern)
        indexes = [index for index, name in enumerate(self.names) if fits(name) or folded(name) == key]
        return indexes if len({folded(self.names[index]) for index in indexes}) == len(indexes) else []

    def all(self, patterns: Sequence[str], only_permits: bool, on_event: Listener) -> Array:
        """Gives the indexes that any pattern matches.

        A pattern that matches nothing is an error, unless missing it can only make the rules stricter.
        """
        found = {pattern: self.one(pattern) for pattern in patterns}
        for pattern in (pattern for pattern, indexes in found.items() if not indexes):
            problem = f"features: the pattern {pattern!r} matches no feature."
            if not (only_permits and any(found.values())):
                remedy = f"{suggest(pattern, self.names[:MOST_SUGGESTED])} The features: {some(self.names, 8)}."
                raise ConfigError(problem, remedy.strip())
            on_event(Caution(problem))
        return np.unique(np.array([index for indexes in found.values() for index in indexes], np.intp))


def matching(patterns: Sequence[str], names: Sequence[str]) -> Array:
    """Gives the indexes of the features that any of the names or globs stands for."""
    matcher = _NameMatcher(names)
    return np.unique(np.array([index for pattern in patterns for index in matcher.one(pattern)], np.intp))


def resolve_rules(form: InputSpec, spec: FeaturesSpec, on_event: Listener) -> Rules:
    """Works out each feature's rules from the config and the seeds, and reports what it had to assume."""
    features = form.features
    assert features is not None
    count = len(features.names)
    matcher = _NameMatcher(features.names)
    unset = (np.full(count, np.nan) for _ in range(4))
    rules = Rules(features.types.copy(), np.ones(count, bool), np.ones(count, bool), *unset)  # type: ignore[arg-type]
    rules.max_changed = spec.max_changed
    typed = np.zeros(count, bool)
    for rule in spec.rules:
        limiting = rule.may in (None, "stay") or (rule.min, rule.max, rule.within, rule.values) != (None,) * 4
        indexes = matcher.all(rule.match, not limiting, on_event)
        _apply_rule(rules, rule, indexes, features)
        typed[indexes] |= bool(rule.type or rule.values)
    rules.groups = [matcher.all(patterns, False, on_event) for patterns in spec.one_hot]
    _check_groups(rules, spec)
    # A column that happens to hold only 0 and 1 is a count if its rule reaches further.
    rules.types[~typed & (rules.types == FeatureType.BINARY) & ((rules.high > 1) | (rules.low < 0))] = (
        FeatureType.INTEGER
    )
    rules.relations = [parse_relation(text, features, matcher.indexes) for text in spec.relations]
    _fill_defaults(rules, form, features, spec, typed, on_event)
    _check_movement(rules, features)
    return rules


def _apply_rule(rules: Rules, rule: FeatureRule, indexes: Array, features: Features) -> None:
    """Writes what one rule of the config sets over the rules of the features that it matches."""
    if rule.type is not None:
        rules.types[indexes] = FeatureType[rule.type.upper()]
    if rule.may is not None:
        rules.up[indexes] = rule.may in ("increase", "change")
        rules.down[indexes] = rule.may in ("decrease", "change")
    for bounds, bound in ((rules.low, rule.min), (rules.high, rule.max)):
        if bound is not None:
            bounds[indexes] = bound
    if rule.within is not None:
        amount, is_share = split_within(rule.within)
        rules.reach[indexes] = np.inf if is_share else amount
        rules.share[indexes] = amount if is_share else np.nan
    for index in indexes.tolist() if rule.values else ():
        rules.types[index] = FeatureType.CATEGORICAL
        rules.choices[index] = _stored_values(rule.values or (), features.categories.get(index), features.names[index])


def _stored_values(values: Sequence[float | str], categories: Sequence[str] | None, name: str) -> Array:
    """Converts a rule's `values` to the numbers that stand for them in a row."""
    stored = []
    for value in values:
        try:
            stored.append(float(value) if categories is None else categories.index(str(value)))
        except ValueError:
            problem = f"features: {value!r} is no category of {name!r}, in the seeds or the models."
            raise ConfigError(problem + suggest(value, categories or ()), "Correct its `values`.") from None
    return np.array(stored, np.float64)


def _check_groups(rules: Rules, spec: FeaturesSpec) -> None:
    """Refuses one-hot groups that overlap or have one column, and makes the others' columns binary."""
    seen: set[int] = set()
    for patterns, group in zip(spec.one_hot, rules.groups, strict=True):
        if len(group) < 2 or not seen.isdisjoint(group.tolist()):
            problem = f"features: the one-hot group {some(patterns)} needs two or more columns of its own."
            raise ConfigError(problem, "Give each group as one glob, or as one list of names.")
        seen.update(group.tolist())
        rules.types[group] = FeatureType.BINARY


def _fill_defaults(
    rules: Rules, form: InputSpec, features: Features, spec: FeaturesSpec, typed: Array, on_event: Listener
) -> None:
    """Fills in from the seeds what the rules leave open, and notes what was assumed."""
    rules.types[list(features.categories)] = FeatureType.CATEGORICAL
    binary = rules.types == FeatureType.BINARY
    categorical = rules.types == FeatureType.CATEGORICAL
    near = ~np.isnan(rules.reach)
    open_ended = (
        ~near & ~binary & ~categorical & ((np.isnan(rules.low) & rules.down) | (np.isnan(rules.high) & rules.up))
    )
    # `within` bounds a feature by itself. Still, one that is never negative is likely a count or an amount.
    low = np.where(near, np.where(features.low >= 0, 0, -np.inf), features.low)
    high = np.where(near, np.inf, features.high)
    if (crossed := np.flatnonzero(rules.low > rules.high)).size:
        raise ConfigError(f"features: {features.names[crossed[0]]!r} has its min above its max.", "Correct them.")
    rules.low = np.where(binary, np.fmax(rules.low, 0), np.where(np.isnan(rules.low), low, rules.low)).clip(form.low)
    rules.high = np.where(binary, np.fmin(rules.high, 1), np.where(np.isnan(rules.high), high, rules.high))
    rules.high = rules.high.clip(max=form.high)
    rules.reach = np.where(near & ~categorical, rules.reach, np.inf)
    reach = ""
    if not spec.rules and not spec.max_changed:
        tenth = _DEFAULT_REACH * (features.high - features.low)
        rules.reach = np.where(rules.types == FeatureType.REAL, tenth, np.ceil(tenth).clip(1))
        rules.reach[categorical] = np.inf
        reach = f" Each number may move by {_DEFAULT_REACH:.0%} of that range."
    for index, texts in features.categories.items():
        rules.choices.setdefault(index, np.array([i for i, text in enumerate(texts) if text], np.float64))
    kinds = np.bincount(rules.types[~typed & rules.movable], minlength=len(FeatureType))
    if kinds.any():
        listed = ", ".join(f"{n:,} {kind.name.lower()}" for kind, n in zip(FeatureType, kinds, strict=True) if n)
        on_event(Note(f"Feature types are assumed from the seeds: {listed}.", routine=True))
    if names := [features.names[index] for index in np.flatnonzero(open_ended).tolist()]:
        on_event(Note(f"These features are assumed to keep to the seeds' range: {some(names)}.{reach}"))


def _check_movement(rules: Rules, features: Features) -> None:
    """Raises `ConfigError` if the rules let no feature change."""
    whole = np.isin(rules.types, (FeatureType.INTEGER, FeatureType.BINARY))
    room = (rules.up & (rules.high > features.low)) | (rules.down & (rules.low < features.high))
    free = rules.movable & (room | (rules.types == FeatureType.CATEGORICAL)) & ~(whole & (rules.reach < 1))
    for group in rules.groups if rules.max_changed == 1 else ():
        free[group] = False
    if not free.any() and np.array_equal(features.low, features.high) and (rules.up | rules.down).any():
        problem = "features: the rules allow no change, because the seeds show no range to move in."
        raise ConfigError(problem, "Pass more seeds, or give the features `within` in the config.")
    if not free.any():
        stuck = [features.names[index] for index in np.flatnonzero(rules.up | rules.down).tolist()]
        why = f"their bounds leave no room for {some(stuck)}" if stuck else "every feature has `may: stay`"
        raise ConfigError(f"features: the rules allow no change: {why}.", "Loosen `may`, `min`, `max` or `within`.")


def add_seen_categories(rules: Rules, values: Mapping[int, Array]) -> None:
    """Lets each numeric category that lists no `values` take those that occur in the seeds."""
    for index, column in values.items():
        rules.choices.setdefault(index, np.unique(column[~np.isnan(column)]).astype(np.float64))
