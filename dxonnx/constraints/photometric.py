"""Lighting, brightness, contrast and blur."""

import numpy as np

from dxonnx.config.image_specs import BlurSpec, BrightnessSpec, ContrastSpec, LightingSpec
from dxonnx.constraints.base import Witness, per_row
from dxonnx.constraints.image import whole_steps
from dxonnx.constraints.lazy import Tensor, torch
from dxonnx.constraints.parametric import Parametric
from dxonnx.inputs.form import Array, InputSpec

_DEFAULT_LEVELS = 64
"""Of 255: a plain change of light, which leaves the subject as clear as it was."""
_GAIN_NOTCHES = 30
"""At the default bound a notch is 1%, which is about one level."""
_BLUR_NOTCHES = 40
"""Fine enough that neighbouring notches look alike, and few enough to try them all."""
_LEAST_SIGMA = 1e-3
"""Stands in for 0, which can't be divided by, and blurs nothing either."""
_KERNEL_SIGMAS = 7
"""The check's kernel reaches this far, where its weights no longer show beside the search's uncut one."""


class Lighting(Parametric):
    """Adds one amount to every value, and clips."""

    kind = "lighting"
    Settings = LightingSpec
    names = ("shift",)

    def __init__(self, form: InputSpec, settings: LightingSpec) -> None:
        self.check_input_type(form)
        span = form.high - form.low
        asked = settings.max or span * _DEFAULT_LEVELS / 255
        bound = min(whole_steps(asked, form, "lighting: max"), span)
        notches = round(bound / form.quantum) if form.quantum else _DEFAULT_LEVELS
        super().__init__(form, settings.model_copy(update={"max": asked}), bound, notches)

    def describe(self) -> str:
        return f"up to {self.bound:g} {self.unit}{self.where()}"

    def loosen(self) -> str:
        return "lighting's `max`"

    def draw(self, seeds: Tensor, amounts: Tensor) -> Tensor:
        return seeds + per_row(amounts.to(seeds.dtype), seeds)

    def redraw(self, seed: Array, witness: Witness) -> Array:
        return np.asarray(seed + witness["shift"])


class Brightness(Parametric):
    """Multiplies each value's distance from black by 1 + `gain`, as a shorter or longer exposure does."""

    kind = "brightness"
    Settings = BrightnessSpec
    names = ("gain",)
    unit = "gain"

    def __init__(self, form: InputSpec, settings: BrightnessSpec) -> None:
        super().__init__(form, settings, settings.max, _GAIN_NOTCHES)

    def describe(self) -> str:
        return f"a gain of up to {self.bound:g}{self.where()}"

    def draw(self, seeds: Tensor, amounts: Tensor) -> Tensor:
        return self.form.low + (seeds - self.form.low) * (1 + per_row(amounts, seeds))

    def redraw(self, seed: Array, witness: Witness) -> Array:
        return np.asarray(seed + (seed - self.form.low) * witness["gain"])


class Contrast(Parametric):
    """Multiplies each value's distance from the image's mean by 1 + `gain`."""

    kind = "contrast"
    Settings = ContrastSpec
    names = ("gain",)
    unit = "gain"

    def __init__(self, form: InputSpec, settings: ContrastSpec) -> None:
        super().__init__(form, settings, settings.max, _GAIN_NOTCHES)

    def describe(self) -> str:
        return f"a gain of up to {self.bound:g}{self.where()}"

    def draw(self, seeds: Tensor, amounts: Tensor) -> Tensor:
        mean = seeds.double().mean(dim=(1, 2, 3), keepdim=True)
        return mean + (seeds - mean) * (1 + per_row(amounts, seeds))

    def redraw(self, seed: Array, witness: Witness) -> Array:
        return np.asarray(seed + (seed - seed.mean()) * witness["gain"])


class Blur(Parametric):
    """Blurs with a Gaussian. Near an edge, the weights that fall inside the image are scaled to sum to 1."""

    kind = "blur"
    Settings = BlurSpec
    names = ("sigma",)
    signed = False
    unit = "pixels"
    shrinks_unevenly = True

    def __init__(self, form: InputSpec, settings: BlurSpec) -> None:
        super().__init__(form, settings, settings.sigma, _BLUR_NOTCHES)

    def describe(self) -> str:
        return f"a sigma of up to {self.bound:g}{self.where()}"

    def draw(self, seeds: Tensor, amounts: Tensor) -> Tensor:
        def weights(length: int) -> Tensor:
            positions = torch.arange(length, device=seeds.device)
            apart = (positions[:, None] - positions) / amounts.clamp(min=_LEAST_SIGMA)[:, :, None]
            return (-apart.square() / 2).softmax(dim=2)[:, None]

        planes = seeds.double().permute(0, 3, 1, 2)
        return (weights(seeds.shape[1]) @ planes @ weights(seeds.shape[2]).mT).permute(0, 2, 3, 1)

    def redraw(self, seed: Array, witness: Witness) -> Array:
        from scipy.ndimage import gaussian_filter

        sigma = (witness["sigma"], witness["sigma"], 0)
        blurred, inside = (
            gaussian_filter(x, sigma, mode="constant", truncate=_KERNEL_SIGMAS) for x in (seed, np.ones_like(seed))
        )
        return np.asarray(blurred / inside)
