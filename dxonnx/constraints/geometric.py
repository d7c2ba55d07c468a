"""Small rotations and shifts. What comes in from outside repeats the nearest edge pixel."""

import math
from abc import abstractmethod

import numpy as np

from dxonnx.config.image_specs import RotationSpec, ShiftSpec
from dxonnx.constraints.base import Witness
from dxonnx.constraints.lazy import Tensor, torch
from dxonnx.constraints.parametric import Parametric
from dxonnx.inputs.form import Array, InputSpec

_ROTATION_NOTCHES = 40
"""At the default bound a notch is a quarter of a degree, which moves a photo's edge by half a pixel."""
_SHIFTS_A_SIDE = 14
"""The default bound is one such part of the side: 2 pixels of a digit, which stays in its frame."""


class _Geometric(Parametric):
    """A constraint that moves the whole image by an affine map."""

    moves_pixels = True

    @abstractmethod
    def _map(self, witness: Witness) -> Array:
        """Gives the first two rows of `motion`."""

    def motion(self, witness: Witness) -> Array | None:
        return np.vstack([self._map(witness), [0, 0, 1]]) if any(witness[name] for name in self.names) else None


class Rotation(_Geometric):
    """Turns the image about its centre, anticlockwise for positive degrees, with bilinear sampling."""

    kind = "rotation"
    Settings = RotationSpec
    names = ("degrees",)
    unit = "degrees"

    def __init__(self, form: InputSpec, settings: RotationSpec) -> None:
        super().__init__(form, settings, settings.max, _ROTATION_NOTCHES)

    def describe(self) -> str:
        return f"up to {self.bound:g} degrees{self.where()}"

    def draw(self, seeds: Tensor, amounts: Tensor) -> Tensor:
        height, width = seeds.shape[1:3]
        cos = amounts[:, 0].deg2rad().cos()
        sin = amounts[:, 0].deg2rad().sin()
        zero = torch.zeros_like(cos)
        turn = torch.stack([cos, -sin * height / width, zero, sin * width / height, cos, zero], dim=1)
        planes = seeds.double().permute(0, 3, 1, 2)
        grid = torch.nn.functional.affine_grid(turn.reshape(-1, 2, 3), list(planes.shape), align_corners=False)
        turned = torch.nn.functional.grid_sample(planes, grid, padding_mode="border", align_corners=False)
        return turned.permute(0, 2, 3, 1)

    def _map(self, witness: Witness) -> Array:
        height, width = self.form.shape[:2]
        cos = math.cos(math.radians(witness["degrees"]))
        sin = math.sin(math.radians(witness["degrees"]))
        turn = np.array([[cos, sin * height / width], [-sin * width / height, cos]])
        return np.column_stack([turn, (1 - turn.sum(axis=1)) / 2])

    def redraw(self, seed: Array, witness: Witness) -> Array:
        from scipy.ndimage import affine_transform

        cos = math.cos(math.radians(witness["degrees"]))
        sin = math.sin(math.radians(witness["degrees"]))
        turn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        centre = (np.array(seed.shape) - 1) / 2
        return np.asarray(affine_transform(seed, turn, centre - turn @ centre, order=1, mode="nearest"))


class Shift(_Geometric):
    """Moves the image by whole pixels."""

    kind = "shift"
    Settings = ShiftSpec
    names = ("down", "right")
    unit = "pixels"
    shrinks_unevenly = True

    def __init__(self, form: InputSpec, settings: ShiftSpec) -> None:
        bound = settings.max or max(round(min(form.shape[:2]) / _SHIFTS_A_SIDE), 1)
        super().__init__(form, settings.model_copy(update={"max": bound}), bound, bound)

    def describe(self) -> str:
        return f"up to {self.bound:g} pixels{self.where()}"

    def draw(self, seeds: Tensor, amounts: Tensor) -> Tensor:
        for axis, amount in zip((1, 2), amounts.round().long().T, strict=True):
            length = seeds.shape[axis]
            source = (torch.arange(length, device=seeds.device) - amount[:, None]).clamp(0, length - 1)
            shape = [len(seeds), *(length if other == axis else 1 for other in (1, 2, 3))]
            seeds = seeds.gather(axis, source.reshape(shape).expand_as(seeds))
        return seeds

    def _map(self, witness: Witness) -> Array:
        height, width = self.form.shape[:2]
        return np.array([[1, 0, witness["right"] / width], [0, 1, witness["down"] / height]])

    def redraw(self, seed: Array, witness: Witness) -> Array:
        room = int(self.bound)
        top = room - int(witness["down"])
        left = room - int(witness["right"])
        padded = np.pad(seed, ((room, room), (room, room), (0, 0)), mode="edge")
        return padded[top : top + seed.shape[0], left : left + seed.shape[1]]
