"""Weather and camera conditions: changes that really happen to pictures, each on one scale of severity."""

from dxonnx.constraints.conditions.base import Condition
from dxonnx.constraints.conditions.camera import Gamma, Jpeg, LowResolution, MotionBlur, SensorNoise
from dxonnx.constraints.conditions.light import Glare, Shadow
from dxonnx.constraints.conditions.perspective import Perspective
from dxonnx.constraints.conditions.weather import Fog, Rain, Snow

__all__ = ["CONDITIONS", "Condition"]

CONDITIONS: tuple[type[Condition], ...] = (
    Fog,
    Rain,
    Snow,
    Shadow,
    Glare,
    MotionBlur,
    SensorNoise,
    Jpeg,
    Gamma,
    LowResolution,
    Perspective,
)
