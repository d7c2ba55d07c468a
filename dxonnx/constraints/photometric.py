"""Lighting, contrast and blur."""

import numpy as np

from dxonnx.config.image_specs import BlurSpec, ContrastSpec, LightingSpec
from dxonnx.constraints.base import Witness, per_row
from dxonnx.constraints.image import whole_steps
from dxonnx.constraints.lazy import Tensor, torch
from dxonnx.constraints.parametric import Parametric
from dxonnx.inputs.form import Array, InputSpec


class Lighting(Parametric):
    """Adds one amount to every value, and clips."""

    kind = "lighting"
    names = ("shift",)

    def __init__(self, form: InputSpec, settings: LightingSpec) -> None:
        span = form.high - form.low if form.kind == "image" else 255
        asked = settings.max or span * 64 / 255
        bound = min(whole_steps(asked, form, "lighting: max"), span)
        notches = round(bound / form.quantum) if form.quantum else 64
        super().__init__(form, settings.model_copy(update={"max": asked}), bound, notches)

    def describe(self) -> str:
        return f"max {self.bound:g}{self.where()}"

    def loosen(self) -> str:
        return "lighting's `max`"

    def draw(self, seeds: Tensor, amounts: Tensor) -> Tensor:
        return seeds + per_row(amounts.to(seeds.dtype), seeds)

    def redraw(self, seed: Array, witness: Witness) -> Array:
        return np.asarray(seed + witness["shift"])


class Contrast(Parametric):
    """Multiplies each value's distance from the image's mean by 1 + `gain`."""

    kind = "contrast"
    names = ("gain",)
    unit = "gain"

    def __init__(self, form: InputSpec, settings: ContrastSpec) -> None:
        super().__init__(form, settings, settings.max, 30)

    def describe(self) -> str:
        return f"max {self.bound:g}{self.where()}"

    def draw(self, seeds: Tensor, amounts: Tensor) -> Tensor:
        mean = seeds.double().mean(dim=(1, 2, 3), keepdim=True)
        return mean + (seeds - mean) * (1 + per_row(amounts, seeds))

    def redraw(self, seed: Array, witness: Witness) -> Array:
        return np.asarray(seed + (seed - seed.mean()) * witness["gain"])


class Blur(Parametric):
    """A Gaussian blur. Near an edge, the weights that fall inside the image are scaled to sum to 1."""

    kind = "blur"
    names = ("sigma",)
    signed = False
    unit = "pixels"
    shrinks_unevenly = True

    def __init__(self, form: InputSpec, settings: BlurSpec) -> None:
        super().__init__(form, settings, settings.sigma, 40)

    def describe(self) -> str:
        return f"sigma {self.bound:g}{self.where()}"

    def draw(self, seeds: Tensor, amounts: Tensor) -> Tensor:
        def weights(length: int) -> Tensor:
            places = torch.arange(length, device=seeds.device)
            apart = (places[:, None] - places) / amounts.clamp(min=1e-3)[:, :, None]
            return (-apart.square() / 2).softmax(dim=2)[:, None]

        planes = seeds.double().permute(0, 3, 1, 2)
        return (weights(seeds.shape[1]) @ planes @ weights(seeds.shape[2]).mT).permute(0, 2, 3, 1)

    def redraw(self, seed: Array, witness: Witness) -> Array:
        from scipy.ndimage import gaussian_filter

        sigma = (witness["sigma"], witness["sigma"], 0)
        blurred, inside = (gaussian_filter(x, sigma, mode="constant", truncate=7) for x in (seed, np.ones_like(seed)))
        return np.asarray(blurred / inside)
