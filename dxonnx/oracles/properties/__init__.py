"""Properties of one model: a file for each, and the table that names them. Nothing here imports torch."""

from collections.abc import Sequence

from dxonnx.config.property_specs import PropertySettings
from dxonnx.inputs.form import InputSpec
from dxonnx.models.model_set import ModelSet
from dxonnx.oracles.properties.base import Property
from dxonnx.oracles.properties.bounds import Bounds
from dxonnx.oracles.properties.invariant import Invariant
from dxonnx.oracles.properties.monotonic import Monotonic

PROPERTIES: dict[str, type[Property]] = {each.kind: each for each in (Invariant, Monotonic, Bounds)}


def build_properties(settings: Sequence[PropertySettings], model_set: ModelSet, form: InputSpec) -> list[Property]:
    """Builds one or more properties for each of `settings`. Each is of one output, and is counted by itself."""
    outputs = [part.choice.output for part in model_set.task.parts]
    return [
        PROPERTIES[each.kind](own, model_set, form)
        for each in settings
        for own in PROPERTIES[each.kind].split(each, outputs)
    ]
