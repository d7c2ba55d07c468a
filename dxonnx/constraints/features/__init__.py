"""The `features` constraint: changes to a table row that keep to the rules of its domain."""

from dxonnx.config.feature_specs import FeaturesSpec
from dxonnx.constraints.base import Constraint
from dxonnx.constraints.features.base import FeaturesConstraint
from dxonnx.constraints.features.flips import FlagFlips
from dxonnx.constraints.features.mixed import MixedChanges
from dxonnx.constraints.features.rules import resolve_rules
from dxonnx.events import Listener
from dxonnx.inputs.form import FeatureType, InputSpec


class FeatureChanges(FeaturesConstraint):
    """Stands for `features` in the table, and builds the subclass that suits the rules."""

    @classmethod
    def from_settings(cls, form: InputSpec, settings: FeaturesSpec, on_event: Listener) -> Constraint:
        cls.check_input_type(form)
        rules = resolve_rules(form, settings, on_event)
        only_flags = (rules.types[rules.movable] == FeatureType.BINARY).all()
        if only_flags and not rules.groups and not rules.relations:
            return FlagFlips(form, settings, rules)
        return MixedChanges(form, settings, rules)
