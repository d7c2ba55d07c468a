"""Loads the models' torch forms and profiles, which gradients come from and coverage is measured with."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from dxonnx.criteria.base import Subject
from dxonnx.criteria.meter import Measured, Meter
from dxonnx.criteria.profile import Profile
from dxonnx.criteria.table import CRITERIA, reported
from dxonnx.events import Caution, Listener, Note, Progress
from dxonnx.inputs.sizes import at_one_size
from dxonnx.models.model_set import sample_of
from dxonnx.models.torch_model import TorchModel, load_torch_model
from dxonnx.models.tree_model import TreeModel, load_tree_model
from dxonnx.search.context import batch_size_for
from dxonnx.search.setup.profiles import profile_key, take_profiles
from dxonnx.session import Session
from dxonnx.text import some

_SAMPLE_ROWS = 4
"""A torch form is checked against the runtime on these: several, to show if it mixes a batch's rows."""


@dataclass
class TorchModelSet:
    """Holds a session's models in torch. `models`, `blockers` and `tree_models` have an entry for each model."""

    session: Session
    device: torch.device
    models: list[TorchModel | None]
    blockers: list[list[str]]
    profiles: dict[str, Profile] = field(default_factory=dict)
    tree_models: list[TreeModel | None] = field(default_factory=list)

    @property
    def layered(self) -> list[TorchModel]:
        return [torch_model for torch_model in self.models if torch_model and torch_model.layers]

    @property
    def batch_size(self) -> int:
        return self.session.config.search.batch_size or batch_size_for(self.session.seeds, self.models, self.device)

    def measured(self) -> Measured:
        """Gives each model that has neurons, with what a criterion needs to know of it."""
        settings = self.session.config.coverage
        task = self.session.model_set.task
        measured = []
        for each in self.layered:
            profile = self.profiles.get(profile_key(each.model))
            measured.append((each, Subject(each.name, each.layers, task, settings, profile, self.device)))
        return measured

    def criteria(self) -> list[str]:
        settings = self.session.config.coverage
        return reported(settings.criteria, bool(settings.profile or self.profiles))

    def meter(self, with_leaves: bool = False) -> Meter:
        """Gives a new meter of the models' coverage, which counts trees' leaves only `with_leaves`."""
        return Meter(self.measured(), self.criteria(), [each for each in self.tree_models if each and with_leaves])


def load_torch_set(
    session: Session,
    device: torch.device,
    on_event: Listener,
    profiles: Mapping[str, Profile] | None = None,
    keep: bool = False,
) -> TorchModelSet:
    """Converts a session's models, and profiles them if a criterion needs it.

    `profiles` are those taken elsewhere. With `keep`, one is taken that serves every criterion.
    """
    rows = sample_of(session.seeds, _SAMPLE_ROWS)
    sample = at_one_size(session.seeds.take(rows)), session.seeds.take_extras(rows)
    torch_set = TorchModelSet(session, device, [], [], dict(profiles or {}))
    for model in session.model_set.models:
        on_event(Progress("converting models", len(torch_set.models), len(session.model_set.models)))
        torch_model, blockers = load_torch_model(model, sample, device)
        tree_model = load_tree_model(model, sample)
        if torch_model is None and tree_model is None and model.adapter.has_graph:
            on_event(Caution(f"{model.name} has no gradients and no coverage: {'; '.join(blockers)}."))
        torch_set.models.append(torch_model)
        torch_set.blockers.append(blockers)
        torch_set.tree_models.append(tree_model)
    _tell_of_borrowing(torch_set, on_event)
    needs = {CRITERIA[name].needs for name in torch_set.criteria()} - {None}
    if (needs or keep) and profiles is None:
        traces = keep or "traces" in needs
        torch_set.profiles = take_profiles(session, torch_set.layered, torch_set.batch_size, traces, on_event)
    return torch_set


def _tell_of_borrowing(torch_set: TorchModelSet, on_event: Listener) -> None:
    """Tells the user of originals without gradients, which only judge where the others' gradients lead."""
    lenders = [each.name for each in torch_set.models if each]
    for file, blockers in zip(torch_set.session.files, torch_set.blockers, strict=True):
        if file.original and blockers:
            instead = f"It borrows those of {some(lenders)}." if lenders else "The search goes without."
            on_event(Note(f"{file.name} has no gradients: {'; '.join(blockers)}. {instead}"))
