"""What `FlagFlips` and `MixedChanges`, the two kinds of the `features` constraint, share."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from dxonnx.config.feature_specs import FeaturesSpec
from dxonnx.constraints.base import Constraint, Witness
from dxonnx.constraints.features.rule_check import broken_link, broken_rule
from dxonnx.constraints.features.rules import Rules
from dxonnx.constraints.lazy import Tensor, torch
from dxonnx.events import Caution, Listener
from dxonnx.inputs.form import Array, FeatureType, InputSpec
from dxonnx.inputs.seeds import Seeds
from dxonnx.text import counted, some

Bounds = tuple[Tensor, Tensor]

LEAST_EXPLORING_WEIGHT = 0.1
"""Exploring weighs each gain by this plus a random share, so that no feature drops out altogether."""
_MOST_REPORTED = 200
"""Features to look through for the warning on seeds that break their rules. Each costs a pass over the seeds."""


class FeaturesConstraint(Constraint):
    """Changes a table row's features within their `Rules`."""

    kind = "features"
    Settings = FeaturesSpec
    input_types = ("table",)
    unit = "features"

    def __init__(self, form: InputSpec, settings: FeaturesSpec, rules: Rules) -> None:
        super().__init__(form, settings)
        assert form.features is not None
        self.rules = rules
        self.features = form.features
        self.whole = np.isin(rules.types, (FeatureType.INTEGER, FeatureType.BINARY))

    def describe(self) -> str:
        free = int(self.rules.movable.sum())
        limit = self.rules.max_changed
        if free == 1:
            return "changes to 1 column"
        return f"changes to at most {limit} of {free:,} columns" if limit else f"changes to any of {free:,} columns"

    def loosen(self) -> str:
        return "the features' `max_changed`" if self.rules.max_changed else "the features' `may`, `within` or bounds"

    def bounds(self, seeds: Tensor) -> Bounds:
        """Gives each cell's lowest and highest new value. The two cross for a cell that has no valid one."""
        rules = self.rules
        share = self.on(seeds, rules.share)
        reach = torch.where(share.isnan(), self.on(seeds, rules.reach), share * seeds.abs())
        low = seeds - reach
        high = seeds + reach
        # The sum's rounding may have gone past the bound.
        low = torch.where(seeds.double() - low > reach, low.nextafter(seeds), low)
        high = torch.where(high.double() - seeds > reach, high.nextafter(seeds), high)
        low = torch.where(self.on(seeds, rules.down), low.maximum(self.on(seeds, rules.low).minimum(seeds)), seeds)
        high = torch.where(self.on(seeds, rules.up), high.minimum(self.on(seeds, rules.high).maximum(seeds)), seeds)
        whole = self.on(seeds, self.whole)
        low = torch.where(whole, low.ceil(), low)
        high = torch.where(whole, high.floor(), high)
        binary = self.on(seeds, rules.types) == FeatureType.BINARY
        return torch.where(binary, low.clamp(min=0), low), torch.where(binary, high.clamp(max=1), high)

    def moves_for(self, seeds: Tensor, rows: Tensor) -> Tensor:
        """Gives the moves that turn the seeds into `rows`, which have to keep to the rules."""
        raise NotImplementedError

    def mended(self, seeds: Tensor, valid: Tensor, rows: Tensor) -> Tensor:
        """Gives `rows` with any broken relations restored, and the row of `valid` wherever that fails."""
        return rows

    def distance(self, seeds: Tensor, inputs: Tensor) -> Tensor:
        return (inputs - seeds).nan_to_num_().ne_(0).sum(dim=1)

    def check(self, seed: Array, found: Array, witness: Witness) -> str | None:
        return broken_rule(seed, found, self.rules, self.features)

    def with_choices(self, choices: Mapping[int, Array]) -> Self:
        """Gives a copy for `check`, in which these categorical features may change to these values."""
        changed = copy.copy(self)
        changed.rules = replace(self.rules, choices={**self.rules.choices, **choices})
        return changed

    def review(self, seeds: Seeds, on_event: Listener) -> Array | None:
        self._report_values(seeds, on_event)
        if not self.rules.groups and not self.rules.relations:
            return None
        breakers = defaultdict(list)
        for index in range(len(seeds)):
            if link := broken_link(seeds.take(np.array([index]))[0], self.rules, self.features):
                breakers[link].append(index)
        for link, indexes in breakers.items():
            names = some([seeds.names[index] for index in indexes])
            on_event(Caution(f"Not searched, for breaking {link}: {counted(len(indexes), 'seed')} ({names})."))
        return np.array([index for indexes in breakers.values() for index in indexes], np.intp)

    def _report_values(self, seeds: Seeds, on_event: Listener) -> None:
        """Warns of seeds whose values break their features' types or bounds."""
        rules = self.rules
        shown = self.features
        numeric = rules.types != FeatureType.CATEGORICAL
        whole = numeric & (rules.types != FeatureType.REAL)
        outside = numeric & ((shown.low < rules.low) | (shown.high > rules.high))
        faults = []
        for feature in np.flatnonzero(outside | (whole & (shown.types == FeatureType.REAL)))[:_MOST_REPORTED].tolist():
            column = seeds.column(int(feature))
            rows = np.flatnonzero(
                (column < rules.low[feature]) | (column > rules.high[feature]) | (whole[feature] & (column % 1 > 0))
            )
            faults.append(f"{shown.names[feature]!r} in {some([seeds.names[row] for row in rows.tolist()], 2)}")
        if faults:
            on_event(Caution(f"Some seeds break their features' types or bounds. They get no worse: {some(faults)}."))
