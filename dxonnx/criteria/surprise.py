"""Surprise coverage: filled buckets of how unlike the profiled inputs of its class an input is."""

import math
from abc import abstractmethod

import torch
from torch import Tensor

from dxonnx.criteria.base import Criterion, Subject
from dxonnx.errors import ConfigError
from dxonnx.models.activations import Activations

_FEWEST_TRACES = 10
_LEAST_KNOWN_SHARE = 0.9
"""A class is known from so many profiled inputs, and this share of the classes has to be known."""
_LEAST_VARIANCE = 1e-5
"""Neurons that vary less would make the kernel singular."""
_RIDGE = 1e-9
"""As a share of the mean variance: keeps neurons that move together from doing the same."""
_SAMPLED_TRACES = 200
_USUAL_QUANTILE = 0.99
_REACH = 3
"""`lsc`'s buckets reach this many times as far as that quantile of the surprise of so many inputs a class."""
_LARGEST_RATIO = 2.0
"""`dsc`'s buckets end here, as its authors' do."""


class _Surprise(Criterion):
    """A criterion whose cells are equal buckets of one number, an input's surprise."""

    needs = "traces"
    two_sided = True

    def __init__(self, subject: Subject) -> None:
        profile = subject.profile
        assert profile is not None
        layer = subject.layers[int(profile.layer)]
        super().__init__(subject, [(layer.name, subject.settings.buckets)])
        start = sum(subject.sizes[: int(profile.layer)])
        self._slice = slice(start, start + layer.neurons)
        self.traces = torch.tensor(profile.traces, device=subject.device).double()
        self.classes = torch.tensor(profile.classes, device=subject.device)
        counts = torch.bincount(self.classes, minlength=max(subject.task.class_count, 1)).tolist()
        self.known = [label for label, count in enumerate(counts) if count >= _FEWEST_TRACES]
        if len(self.known) < _LEAST_KNOWN_SHARE * len(counts):
            problem = (
                f"The profile is too small for {self.name}: {subject.name} puts {_FEWEST_TRACES} of its inputs in "
                f"only {len(self.known):,} of {len(counts):,} classes."
            )
            raise ConfigError(problem, "Profile more training data, or use another criterion.")
        self.low = 0.0
        self.high = _LARGEST_RATIO
        self.depth = 0.5 / subject.settings.buckets

    @abstractmethod
    def within_class(self, traces: Tensor, label: int) -> Tensor:
        """Gives the surprise of traces that are all predicted to be of one class."""

    def surprise(self, activations: Activations) -> Tensor:
        """Gives each input's surprise, or NaN where the profile has too few inputs of its class."""
        traces = activations.raw[:, self._slice].double()
        predicted = self.subject.task.labels.classify(activations.scores)
        values = torch.full_like(traces[:, 0], torch.nan)
        for label in set(predicted.tolist()).intersection(self.known):
            rows = (predicted == label).nonzero()[:, 0]
            values = values.index_copy(0, rows, self.within_class(traces[rows], label))
        return values

    def readings(self, activations: Activations) -> Tensor:
        """Gives the surprise as a share of the way from the first bucket to the end of the last."""
        return ((self.surprise(activations) - self.low) / (self.high - self.low))[:, None]

    def cells(self, activations: Activations) -> Tensor:
        where = self.readings(activations) * len(self.covered)
        return torch.where((where >= 0) & (where < len(self.covered)), where.nan_to_num().long(), -1)

    def shortfall(self, readings: Tensor, cells: Tensor, of_seeds: Tensor) -> Tensor:
        return ((readings - (cells + 0.5) / len(self.covered)).abs() - self.depth).float()


class LikelihoodSurprise(_Surprise):
    """Measures surprise as minus the log of a Gaussian kernel density with Scott's bandwidth.

    The buckets run from the least surprise among the profiled inputs to three times as far as their 99th
    percentile, with each of those left out of its own density.
    """

    name = "lsc"

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._kernels = {label: self._fit(self.traces[self.classes == label]) for label in self.known}
        profiled = []
        for _, _, points, constant in self._kernels.values():
            exponents = (-torch.cdist(points[:_SAMPLED_TRACES], points).square() / 2).fill_diagonal_(-torch.inf)
            profiled.append(constant - exponents.logsumexp(dim=1))
        # A profiled input itself, with its own kernel, is at most as surprising as `constant`.
        self.low = min(float(torch.cat(profiled).min()), min(kernel[3] for kernel in self._kernels.values()))
        self.high = self.low + _REACH * max(float(torch.cat(profiled).quantile(_USUAL_QUANTILE)) - self.low, 1e-6)

    @staticmethod
    def _fit(traces: Tensor) -> tuple[Tensor, Tensor, Tensor, float]:
        """Fits one class's kernel.

        It gives the neurons kept, the whitening matrix, the whitened points and the normaliser.
        """
        spread = traces.var(dim=0)
        count = len(traces)
        size = max(min(int((spread > _LEAST_VARIANCE).sum()), count // 2), 1)
        kept = spread.argsort(descending=True, stable=True)[:size]
        points = traces[:, kept]
        covariance = points.T.cov().reshape(size, size) * count ** (-2 / (size + 4))
        ridge = torch.eye(size, device=traces.device) * (_RIDGE * covariance.diagonal().mean() + 1e-30)
        root = torch.linalg.cholesky(covariance + ridge)
        whiten = torch.linalg.inv(root).T
        constant = math.log(count) + size / 2 * math.log(2 * math.pi) + float(root.diagonal().log().sum())
        return kept, whiten, points @ whiten, constant

    def within_class(self, traces: Tensor, label: int) -> Tensor:
        kept, whiten, points, constant = self._kernels[label]
        return constant - (-torch.cdist(traces[:, kept] @ whiten, points).square() / 2).logsumexp(dim=1)


class DistanceSurprise(_Surprise):
    """Measures surprise as the distance to the class's nearest trace, over that one's to another class.

    The buckets run from 0 to 2.
    """

    name = "dsc"

    def __init__(self, subject: Subject) -> None:
        if not subject.task.class_count:
            raise ConfigError(f"dsc needs classes, and the task of {subject.name} is {subject.task.name}.", "Use lsc.")
        super().__init__(subject)

    def within_class(self, traces: Tensor, label: int) -> Tensor:
        of_class = self.traces[self.classes == label]
        nearest = of_class[torch.cdist(traces.detach(), of_class).argmin(dim=1)]
        apart = torch.cdist(nearest, self.traces).masked_fill(self.classes == label, torch.inf).amin(dim=1)
        ratio: Tensor = (traces - nearest).norm(dim=1) / apart.clamp(min=1e-12)
        return ratio
