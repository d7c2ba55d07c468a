"""`dxonnx inspect`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dxonnx.cli import console, options
from dxonnx.cli.help_layout import Purpose, subcommand

if TYPE_CHECKING:
    from dxonnx.commands.inspect import Inspection
    from dxonnx.reports.blocks import Block

_EXAMPLES = """
# See what a model takes and gives, before you choose seeds for it.
dxonnx inspect vendor.onnx
"""


@subcommand(Purpose.START, "Show models' inputs, outputs, layers and gradients.", _EXAMPLES)
@options.together(options.models, options.as_json)
@options.together(options.op_libraries, options.allow_code)
def command(models: tuple[Path, ...], as_json: bool, **granted: Any) -> None:
    """Show what each model takes and gives, and whether it has gradients or why not. --verbose lists its layers."""
    from dxonnx.commands.inspect import inspect

    found = inspect(models, **granted)
    if as_json:
        console.print_json({"models": [each.model_dump(mode="json") for each in found]})
    else:
        console.show(block for each in found for block in _blocks(each))


def _blocks(model: "Inspection") -> Iterator["Block"]:
    from dxonnx.reports.blocks import Table, Verdict

    opsets = ", ".join(f"{domain} {version}" for domain, version in model.opsets.items())
    producer = model.producer or "no producer named"
    yield Verdict(f"{model.name} ({producer}; opset {opsets})" if opsets else f"{model.name} ({producer})")
    for side, specs in (("input ", model.inputs), ("output", model.outputs)):
        for spec in specs:
            shape = "?" if spec.shape is None else ", ".join(str(size or "N") for size in spec.shape)
            yield f"  {side}     {spec.name}: {spec.dtype} [{shape}]"
    for each in model.tasks:
        classes = f", {model.classes:,} classes" if model.classes and each is model.tasks[0] else ""
        guess = ", a guess," if each.guessed else ""
        yield f"  task       {each.output}: {each.task}{classes}{guess} because {each.reason}"
    if model.output:
        yield f"  read as    {model.output}"
    if model.operators:
        yield f"  operators  {', '.join(f'{kind} {count}' for kind, count in sorted(model.operators.items()))}"
    yield f"  runtime    {model.runtime}, precision {model.precision}"
    if model.optimization != "all" and model.runtime == "onnxruntime" and "opt=" not in model.name:
        yield f"  It crashes onnxruntime at the default optimisation level, and runs at {model.optimization}."
    instead = "its thresholds guide the search" if model.trees else "blackbox searches it"
    yield "  gradients  " + ("yes" if model.gradients else f"no, so {instead}: {'; '.join(model.blocked_by)}")
    if model.trees:
        yield f"  trees      {model.trees:,}, with {model.leaves:,} leaves"
    if model.layers:
        yield f"  neurons    {model.neurons:,} in {len(model.layers):,} layers"
        if console.is_verbose():
            yield Table(["Layer", "Neurons"], [[layer.name, f"{layer.neurons:,}"] for layer in model.layers])
