"""Checks a finished row against the rules, in plain Python that shares no code with the search."""

import math
import operator

import numpy as np

from dxonnx.constraints.features.relations import Term
from dxonnx.constraints.features.rules import Rules
from dxonnx.inputs.form import Array, Features, FeatureType

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_RELATIVE_TOLERANCE = 1e-13
_ABSOLUTE_TOLERANCE = 1e-9
"""Within these, two sides are equal: float64 sums differ by that much with their order."""


def _value(term: Term, row: Array) -> float:
    """Evaluates an arithmetic term on one row."""
    if term.kind in ("number", "feature"):
        return term.value if term.kind == "number" else float(row[int(term.value)])
    if term.kind == "product":
        result = 1.0
        for part in term.parts:
            if part.kind == "inverse":
                result = result / divisor if (divisor := _value(part.parts[0], row)) else math.nan
            else:
                result *= _value(part, row)
        return result
    values = [_value(part, row) for part in term.parts]
    if any(map(math.isnan, values)):
        return math.nan
    return {
        "sum": sum(values),
        "neg": -values[0],
        "abs": abs(values[0]),
        "min": min(values),
        "max": max(values),
    }[term.kind]


def holds(term: Term, row: Array) -> bool:
    """Tells whether a row meets a condition.

    A comparison with a missing value, or after a division by zero, is false.
    """
    if term.kind in ("and", "or"):
        return (all if term.kind == "and" else any)(holds(part, row) for part in term.parts)
    left, right = (_value(part, row) for part in term.parts)
    if term.kind in _ORDERS:
        return bool(_ORDERS[term.kind](left, right))
    equal = math.isclose(left, right, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE)
    return not (math.isnan(left) or math.isnan(right)) and equal == (term.kind == "==")


def broken_link(row: Array, rules: Rules, features: Features) -> str | None:
    """Names the relation or one-hot group that a row breaks, or gives None."""
    for group in rules.groups:
        if sorted(row[group].tolist()) != [0] * (len(group) - 1) + [1]:
            return f"the one-hot group of {features.names[group[0]]!r}"
    return next((f"the relation {r.text!r}" for r in rules.relations if not holds(r.condition, row)), None)


def broken_rule(seed: Array, found: Array, rules: Rules, features: Features) -> str | None:
    """Names the first rule that the change from `seed` to `found` breaks, or gives None."""
    differing = np.flatnonzero(seed != found)
    changed = differing[~(np.isnan(seed[differing]) & np.isnan(found[differing]))].tolist()
    if rules.max_changed is not None and len(changed) > rules.max_changed:
        return f"{len(changed)} features have changed"
    for feature in changed:
        if fault := _broken_feature_rule(float(seed[feature]), float(found[feature]), int(feature), rules):
            return f"{features.names[feature]!r} {fault}"
    link = broken_link(found, rules, features)
    return link and f"it breaks {link}"


def _broken_feature_rule(before: float, after: float, feature: int, rules: Rules) -> str | None:
    """Says how one feature's change breaks its direction, type or bounds, or gives None."""
    kind = int(rules.types[feature])
    if not (math.isfinite(before) and math.isfinite(after)):
        return "is or was missing"
    if not (rules.up[feature] if after > before else rules.down[feature]):
        return f"may not {'increase' if after > before else 'decrease'}"
    if kind == FeatureType.CATEGORICAL:
        return None if after in rules.choices[feature] else "is not one of its categories"
    if (kind == FeatureType.INTEGER and after % 1) or (kind == FeatureType.BINARY and after not in (0, 1)):
        return f"is {after:g}, which its type doesn't allow"
    if not min(rules.low[feature], before) <= after <= max(rules.high[feature], before):
        return f"is {after:g}, outside its bounds"
    reach = rules.reach[feature] if math.isnan(rules.share[feature]) else rules.share[feature] * abs(before)
    return f"has moved by more than {reach:g}" if abs(after - before) > reach else None
