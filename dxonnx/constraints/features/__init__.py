"""The `features` constraint: changes to a table row that keep to the rules of its domain."""

from dxonnx.config.feature_specs import FeaturesSpec
from dxonnx.constraints.base import Constraint
from dxonnx.constraints.features.flips import Flips
from dxonnx.constraints.features.mixed import Mixed
from dxonnx.constraints.features.rules import resolve_rules
from dxonnx.events import Listener
from dxonnx.inputs.form import FeatureType, InputSpec


def features_constraint(form: InputSpec, spec: FeaturesSpec, on_event: Listener) -> Constraint:
    rules = resolve_rules(form, spec, on_event)
    only_flags = (rules.types[rules.movable] == FeatureType.BINARY).all()
    return (
        Flips(form, spec, rules)
        if only_flags and not rules.groups and not rules.relations
        else Mixed(form, spec, rules)
    )
