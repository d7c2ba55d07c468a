"""What the benchmarks share: data, built models, child processes and output."""

import csv
import json
import multiprocessing
import os
import resource
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

RESULTS = Path(os.environ.get("DXONNX_RESULTS") or Path(__file__).parent / "results")
IMAGENET = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "vit": "google/vit-base-patch16-224",
}
Result = TypeVar("Result")


def data() -> Path:
    folder = Path(os.environ.get("DXONNX_DATA", "no data"))
    if not folder.is_dir():
        sys.exit("Set DXONNX_DATA to the folder of real data. docs/performance.md lists what it holds.")
    return folder.resolve()


@cache
def mnist() -> dict[str, np.ndarray]:
    return dict(np.load(data() / "mnist/mnist.npz"))


def lenets() -> list[Path]:
    return [data() / f"mnist/lenet{number}.onnx" for number in (1, 4, 5)]


def photos() -> list[Path]:
    return sorted((data() / "imagenet").rglob("*.[jJ]*"))


def reviews() -> list[dict[str, str]]:
    with (data() / "text/reviews.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def session_of(model: Path) -> Any:
    """An onnxruntime session on one thread. The import is late, so that it adds to no other benchmark's memory."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def scratch(name: str) -> Path:
    (RESULTS / "scratch").mkdir(parents=True, exist_ok=True)
    return RESULTS / "scratch" / name


def distinct_apps() -> Path:
    lines = (data() / "android/TUANDROMD.csv").read_text().splitlines()
    scratch("apps.csv").write_text("\n".join(dict.fromkeys(line for line in lines if line.strip(","))))
    return scratch("apps.csv")


def pdf_rules(within: int = 5) -> dict[str, Any]:
    """The paper's rule for each feature, within the training data's range."""
    rows = [line.split(",") for line in (data() / "pdf/features.csv").read_text().splitlines()[1:]]
    rules = [
        {
            "match": name,
            "type": "integer" if kind == "int" else "real",
            "may": may,
            "min": float(low),
            "max": float(high),
            "within": within,
        }
        for name, kind, may, low, high, _ in rows
    ]
    return {"features": {"rules": rules}}


def built(domain: str) -> Path:
    """The folder that a recipe of `dxonnx.sample_models` makes. It is built once."""
    recipes = {
        "imagenet": ["imagenet", *(f"{stem}={name}" for stem, name in IMAGENET.items())],
        "drebin": ["android", "--generated"],
        "driving": ["driving", str(data() / "driving/frames.zip"), str(data() / "driving/steering.csv")],
    }
    folder, (module, *arguments) = RESULTS / "models" / domain, recipes[domain]
    if not folder.exists():
        command = [sys.executable, "-m", f"dxonnx.sample_models.{module}", *arguments, "--out", str(folder)]
        subprocess.run(command, check=True)
    return folder


def _measured(function: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    return function(*arguments), peak_gigabytes()


def peak_gigabytes() -> float:
    """`getrusage` would count the memory of the parent that this process was forked from."""
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
    return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def isolated(function: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    """The function's result in a fresh process, and that process's peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, function, *arguments).result()


def publish(name: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Prints a Markdown table, and keeps the rows as JSON."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        return f"{value:,}" if isinstance(value, int) else "-" if value is None else str(value)

    header = list(dict.fromkeys(key for row in rows for key in row))
    lines = [header, ["---"] * len(header), *([cell(row.get(key)) for key in header] for row in rows)]
    print(f"\n{name}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(rows, indent=1))


def spread(values: Sequence[float], style: str = ".3g") -> str:
    return f"{np.mean(values):{style}} ± {np.std(values, ddof=1):{style}}"


def choose(options: Mapping[str, Any]) -> list[str]:
    """The names on the command line, or all."""
    if unknown := set(sys.argv[1:]) - set(options):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from: {', '.join(options)}.")
    return sys.argv[1:] or list(options)
