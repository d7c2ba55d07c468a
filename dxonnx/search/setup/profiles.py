"""Gets each model's profile, from a saved file or from its training data."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from dxonnx.criteria.profile import LAYERING, Profile, Profiler, load_profiles
from dxonnx.errors import ConfigError, SeedError
from dxonnx.events import Listener, Progress
from dxonnx.inputs.reading import read_in_parts
from dxonnx.models.model import Model
from dxonnx.models.torch_model import TorchModel
from dxonnx.session import Session

_MAKE_ONE = "`dxonnx coverage --profile DATA --save-profile FILE`"


def profile_key(model: Model) -> str:
    """Gives the key of a model's profile, which holds for one file, fed in one way."""
    feeding = model.settings.model_dump_json(include={"divide", "mean", "std", "channels", "layout", "columns"})
    return hashlib.sha256(f"{model.file.sha256} {feeding}".encode()).hexdigest()[:32]


def take_profiles(
    session: Session, torch_models: Sequence[TorchModel], batch_size: int, traces: bool, on_event: Listener
) -> dict[str, Profile]:
    """Gives the profiles by `profile_key`, from the saved file or the training data that the config names."""
    path = Path(session.config.coverage.profile or "")
    saved = load_profiles(path)
    if saved is None:
        return _profile_data(session, torch_models, path, batch_size, traces, on_event)
    for torch_model in torch_models:
        _check_saved(saved.get(profile_key(torch_model.model)), torch_model, path)
    return saved


def _check_saved(profile: Profile | None, torch_model: TorchModel, path: Path) -> None:
    """Raises `ConfigError` unless the saved profile is of this model and its layers."""
    layers = torch_model.layers
    if profile is None or len(profile.low) != sum(layer.neurons for layer in layers):
        problem = f"{path} holds no profile of {torch_model.name} with this run's preprocessing."
        raise ConfigError(problem, f"Make one with {_MAKE_ONE}.")
    residual = any(layer.summed or layer.alternative for layer in layers)
    if profile.layering < LAYERING and torch_model.graph.quantized and residual:
        problem = (
            f"{path} was saved by a dxonnx that ended the layers of quantized residual models at other tensors, "
            f"so the criteria that use it are wrong for {torch_model.name}."
        )
        raise ConfigError(problem, f"Make it again with {_MAKE_ONE}.")


@torch.no_grad()
def _profile_data(
    session: Session,
    torch_models: Sequence[TorchModel],
    path: Path,
    batch_size: int,
    traces: bool,
    on_event: Listener,
) -> dict[str, Profile]:
    """Runs the models on the training data at `path`, and gives their profiles."""
    layer = session.config.coverage.surprise_layer
    profilers = {
        torch_model: Profiler(torch_model.layers, layer, session.model_set.task, traces) for torch_model in torch_models
    }
    reader = session.reader(on_event, training=True)
    for data, share in read_in_parts(reader, path, session.seeds.form):
        for start in range(0, len(data), batch_size):
            rows = np.arange(start, min(start + batch_size, len(data)))
            for torch_model, profiler in profilers.items():
                profiler.update(torch_model.activations(torch_model.tensor(data.take(rows)), data.take_extras(rows)))
            done = share((start + len(rows)) / len(data))
            on_event(Progress.of_share("profiling", done))
    profiles = {profile_key(torch_model.model): profiler.finish() for torch_model, profiler in profilers.items()}
    if any(not np.isfinite(profile.low).all() for profile in profiles.values()):
        raise SeedError(f"The models' neurons are not finite on {path}.", "Check that it is their training data.")
    return profiles
