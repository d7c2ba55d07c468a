"""The models' torch forms and profiles: all that coverage is measured with."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from dxonnx.criteria.base import Subject
from dxonnx.criteria.meter import Measured, Meter
from dxonnx.criteria.profile import Profile, Profiler, load_profiles
from dxonnx.criteria.table import CRITERIA, reported
from dxonnx.errors import ConfigError, SeedError
from dxonnx.events import Caution, Listener, Progress
from dxonnx.inputs.streaming import read_in_parts
from dxonnx.models.model import Model
from dxonnx.models.model_set import sample_of
from dxonnx.models.torch_model import TorchModel, load_torch_model
from dxonnx.pipeline.loading import Workload, reader_for
from dxonnx.search.context import batch_size_for


@dataclass
class TorchModelSet:
    """`models` and `blockers` have an entry for each model."""

    workload: Workload
    device: torch.device
    models: list[TorchModel | None]
    blockers: list[list[str]]
    profiles: dict[str, Profile] = field(default_factory=dict)

    @property
    def layered(self) -> list[TorchModel]:
        return [torch_model for torch_model in self.models if torch_model and torch_model.layers]

    @property
    def batch_size(self) -> int:
        return self.workload.config.search.batch_size or batch_size_for(self.workload.seeds, self.models, self.device)

    def measured(self) -> Measured:
        settings = self.workload.config.coverage
        task = self.workload.model_set.task
        return [
            (
                t,
                Subject(t.name, t.layers, task, settings, self.profiles.get(profile_key(t.model)), self.device),
            )
            for t in self.layered
        ]

    def criteria(self) -> list[str]:
        settings = self.workload.config.coverage
        return reported(settings.criteria, bool(settings.profile or self.profiles))

    def meter(self) -> Meter:
        return Meter(self.measured(), self.criteria())


def profile_key(model: Model) -> str:
    """A profile holds for one file, fed in one way."""
    feeding = model.settings.model_dump_json(include={"divide", "mean", "std", "channels", "layout", "columns"})
    return hashlib.sha256(f"{model.file.sha256} {feeding}".encode()).hexdigest()[:32]


def load_torch_set(
    workload: Workload,
    device: torch.device,
    on_event: Listener,
    profiles: Mapping[str, Profile] | None = None,
    keep: bool = False,
) -> TorchModelSet:
    """`profiles` are those taken elsewhere. With `keep`, one is taken that serves every criterion."""
    rows = sample_of(workload.seeds, 4)
    sample = workload.seeds.take(rows), workload.seeds.take_extras(rows)
    torch_set = TorchModelSet(workload, device, [], [], dict(profiles or {}))
    for model in workload.model_set.models:
        on_event(Progress("converting models", len(torch_set.models), len(workload.model_set.models)))
        torch_model, blockers = load_torch_model(model, sample, device)
        if torch_model is None:
            on_event(Caution(f"{model.name} has no gradients and no coverage: {'; '.join(blockers)}."))
        torch_set.models.append(torch_model)
        torch_set.blockers.append(blockers)
    needs = {CRITERIA[name].needs for name in torch_set.criteria()} - {None}
    if (needs or keep) and profiles is None:
        torch_set.profiles = take_profiles(torch_set, keep or "traces" in needs, on_event)
    return torch_set


def take_profiles(torch_set: TorchModelSet, traces: bool, on_event: Listener) -> dict[str, Profile]:
    """From the config's `profile`: a saved one, or training data."""
    path = Path(torch_set.workload.config.coverage.profile or "")
    torch_models = torch_set.layered
    saved = load_profiles(path)
    if saved is None:
        return _profile_data(torch_set, torch_models, path, traces, on_event)
    for torch_model in torch_models:
        profile = saved.get(profile_key(torch_model.model))
        if profile is None or len(profile.low) != sum(layer.neurons for layer in torch_model.layers):
            problem = f"{path} holds no profile of {torch_model.name} with this run's preprocessing."
            raise ConfigError(problem, "Make one with `dxonnx coverage --profile DATA --save-profile FILE`.")
    return saved


@torch.no_grad()
def _profile_data(
    torch_set: TorchModelSet, torch_models: Sequence[TorchModel], path: Path, traces: bool, on_event: Listener
) -> dict[str, Profile]:
    workload = torch_set.workload
    layer = workload.config.coverage.surprise_layer
    profilers = {
        torch_model: Profiler(torch_model.layers, layer, workload.model_set.task, traces)
        for torch_model in torch_models
    }
    settings = [model.settings for model in workload.model_set.models]
    reader = reader_for(workload.files, settings, workload.config, on_event, training=True)
    for data, share in read_in_parts(reader, path, workload.seeds.form):
        for start in range(0, len(data), torch_set.batch_size):
            rows = np.arange(start, min(start + torch_set.batch_size, len(data)))
            for torch_model, profiler in profilers.items():
                profiler.update(torch_model.activations(torch_model.tensor(data.take(rows)), data.take_extras(rows)))
            on_event(Progress("profiling", round(1000 * share((start + len(rows)) / len(data))), 1000))
    profiles = {profile_key(torch_model.model): profiler.finish() for torch_model, profiler in profilers.items()}
    if any(not np.isfinite(profile.low).all() for profile in profiles.values()):
        raise SeedError(f"The models' neurons are not finite on {path}.", "Check that it is their training data.")
    return profiles
