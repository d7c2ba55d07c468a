"""The kinds of constraint that a config may name, each with its settings."""

from dxonnx.config import image_specs, series_specs, text_specs
from dxonnx.config.condition_specs import CONDITION_SPECS
from dxonnx.config.feature_specs import FeaturesSpec
from dxonnx.config.section import Section

CHAIN = "chain"
JOIN = "+"
"""`fog+jpeg` is short for a chain of the two."""

SPECS: dict[str, type[Section]] = {
    "noise": image_specs.NoiseSpec,
    "lighting": image_specs.LightingSpec,
    "brightness": image_specs.BrightnessSpec,
    "contrast": image_specs.ContrastSpec,
    "blur": image_specs.BlurSpec,
    "rotation": image_specs.RotationSpec,
    "shift": image_specs.ShiftSpec,
    "occlusion": image_specs.OcclusionSpec,
    "dirt": image_specs.DirtSpec,
    **CONDITION_SPECS,
    "features": FeaturesSpec,
    "typos": text_specs.EditsSpec,
    "case": text_specs.EditsSpec,
    "punctuation": text_specs.PunctuationSpec,
    "whitespace": text_specs.EditsSpec,
    "substitute": text_specs.SubstituteSpec,
    "snr": series_specs.SnrSpec,
    "gain": series_specs.GainSpec,
    "time_shift": series_specs.TimeShiftSpec,
    "dropouts": series_specs.DropoutsSpec,
}
"""`dxonnx.constraints` adds the `Settings` of every other constraint, so a new one needs no line here."""
