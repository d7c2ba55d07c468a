"""What the paper's experiments share: adversarial inputs, LeNets trained to order, and repeated searches."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import common
from dxonnx.commands.arguments import command_config
from dxonnx.commands.fuzz.search import search_in_memory
from dxonnx.converters import to_torch
from dxonnx.events import ignore
from dxonnx.runs.records import Finding
from dxonnx.runs.run import RunData
from dxonnx.runs.totals import add_up
from dxonnx.sample_models.lenets import train_lenet
from dxonnx.search.setup.context import build_constraints, build_context
from dxonnx.search.setup.torch_set import load_torch_set
from dxonnx.session import Session, Sources


def fgsm(model: Path, images: np.ndarray, labels: np.ndarray, linf: int) -> np.ndarray:
    """One signed step up the loss of one of the paper's LeNets."""
    x = torch.tensor(images.reshape(-1, 28, 28, 1) / np.float32(255), requires_grad=True)
    own = to_torch(model)(x)[0].gather(1, torch.tensor(labels).long()[:, None])
    (slope,) = torch.autograd.grad(-own.clamp(min=1e-38).log().sum(), x)
    return np.uint8(np.clip(images + linf * slope.sign().numpy().reshape(images.shape), 0, 255))


def trained(name: str, label: str, rows: slice = slice(None), labels: np.ndarray | None = None, **options: int) -> Path:
    """A LeNet on the training digits, built once under `label`."""
    path, digits = common.RESULTS / "models" / "lenets" / f"{label}.onnx", common.mnist()
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        train_lenet(
            name, digits["x_train"][rows], (digits["y_train"] if labels is None else labels)[rows], path, **options
        )
    return path


class Searcher:
    """Loads a job of `benchmarks.domains` once, for many searches that are neither shrunk nor measured."""

    def __init__(self, models: Any, seeds: Any, config: Any = None, constraints: Any = None, **options: Any) -> None:
        limit = options.pop("limit", None)
        settings = command_config(config, None, constraints=constraints, search={"shrink": False, **options})
        session = Session.open(Sources(models, seeds, limit=limit), settings, ignore)
        self.torch_set = load_torch_set(session, torch.device("cpu"), ignore)
        self._constraints = build_constraints(session, ignore)

    def search(self, **settings: Any) -> RunData:
        session = self.torch_set.session
        given = session.config.search.model_copy(update=settings)
        context = build_context(self.torch_set, self._constraints, given, None, ignore)
        run = search_in_memory(self.torch_set, context, np.arange(len(session.seeds)))
        add_up(run.info, run.logs)
        return run


def generated(run: RunData) -> list[Finding]:
    return [finding for finding in run.findings if finding.origin == "generated"]


def resnets() -> dict[str, Any]:
    """The ImageNet job without ViT-B, whose gradients cost three times as much as both ResNets'."""
    folder = common.built("imagenet")
    return {
        "models": [folder / "resnet18.onnx", folder / "resnet50.onnx"],
        "seeds": common.data() / "imagenet",
        "config": folder / "config.yaml",
    }
