"""dxonnx, and what a user might run in its place. Each is timed from when the untouched seeds are judged."""

import importlib
import time
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks import common
from benchmarks.cases import CASES, Case, Judge


@dataclass
class Entry:
    """Claimed findings: each one's seed, input and time."""

    indexes: np.ndarray
    inputs: np.ndarray
    times: np.ndarray
    seconds: float
    in_models: float | None = None


def dxonnx_entry(name: str, options: dict[str, Any]) -> Entry:
    import dxonnx

    case = CASES[name]()
    run = dxonnx.fuzz(
        case.models,
        case.seeds,
        config=case.config(),
        out=common.scratch("run"),
        overwrite=True,
        **{"device": "cpu"} | options,
    )
    found, timing = [finding for finding in run.findings if finding.origin == "generated"], run.info.timing
    return Entry(
        np.array([finding.seed_index for finding in found], int),
        np.array([run.input(finding) for finding in found]),
        np.array([finding.seconds for finding in found]),
        timing.search_seconds,
        timing.model_seconds / timing.search_seconds,
    )


def _torch_module(case: Case, judge: Judge, place: int) -> Any:
    """By onnx2torch, or where that fails by dxonnx's converter. None for a quantized file, as onnx2torch has it."""
    import onnx
    import onnx2torch
    import torch

    from dxonnx.converters import to_torch

    proto, own = onnx.load(case.models[place]), case.feeding[place]
    if any("Quant" in node.op_type for node in proto.graph.node):
        return None
    mean, std = torch.tensor(own.get("mean", 0.0)), torch.tensor(own.get("std", 1.0))
    probabilities = proto.graph.node[-1].op_type == "Softmax"

    class Logits(torch.nn.Module):
        def __init__(self, graph: torch.nn.Module) -> None:
            super().__init__()
            self.graph = graph.requires_grad_(False)
            # torchattacks reads the device from a parameter, and not every graph has one.
            self.marker = torch.nn.Parameter(torch.zeros(1), requires_grad=False)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            x = (x - mean) / std
            output = self.graph(x.permute(0, 3, 1, 2) if judge.channels_first(place) else x)
            output = output[0] if isinstance(output, tuple) else output
            return output.clamp(min=1e-38).log() if probabilities else output

    try:
        module = Logits(onnx2torch.convert(proto))
        assert len(module(torch.tensor(case.seeds[:2] / 255).float())) == 2
    except Exception:
        module = Logits(to_torch(proto))
    return module.eval()


def _pgd(module: Any, x: Any, classes: Any, bound: float) -> Any:
    """Foolbox's, with 10 steps of a quarter of the bound."""
    import foolbox

    model = foolbox.PyTorchModel(module, bounds=(0, 1), device="cpu")
    attack = foolbox.attacks.LinfPGD(steps=10, rel_stepsize=0.25)
    return attack.run(model, x, foolbox.Misclassification(classes), epsilon=bound)


def _apgd(module: Any, x: Any, classes: Any, bound: float) -> Any:
    """AutoAttack's first attack, at its own settings: 100 steps on the cross-entropy."""
    import torchattacks

    return torchattacks.APGD(module, eps=bound, steps=100)(x, classes).detach()


PEERS = {"foolbox": _pgd, "torchattacks": _apgd}


def peer_entry(name: str, package: str) -> Entry:
    """Attacks each model in turn, and spares the seeds that are done."""
    warnings.simplefilter("ignore")
    importlib.import_module(package)
    import torch

    case = CASES[name]()
    judge = Judge(case)
    size = 4 if name == "imagenet" else 256
    modules = [module for place in range(len(case.models)) if (module := _torch_module(case, judge, place))]
    torch.manual_seed(0)
    differ, classes = judge.verdicts(case.seeds, alone=False)
    found, started = {}, time.perf_counter()
    for module in modules:
        waiting = np.array([i for i in np.flatnonzero(~differ) if i not in found], int)
        for rows in (waiting[at : at + size] for at in range(0, len(waiting), size)):
            x = torch.tensor(case.seeds[rows] / np.float32(255))
            moved = PEERS[package](module, x, torch.tensor(classes[rows]), case.linf / 255)
            pixels = (moved * 255).round().byte().numpy()
            for row in np.flatnonzero(judge.verdicts(pixels, alone=False)[0]):
                found.setdefault(rows[row], (pixels[row], time.perf_counter() - started))
    inputs, times = (np.array([each[part] for each in found.values()]) for part in (0, 1))
    return Entry(np.array(list(found), int), inputs, times, time.perf_counter() - started)
