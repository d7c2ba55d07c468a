"""`dxonnx convert`."""

import json
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dxonnx.cli.helping import Command

if TYPE_CHECKING:
    from dxonnx.converters.frameworks import Conversion

_FILE = click.Path(path_type=Path)

_EXAMPLES = """
# Export a scikit-learn model, and check the export on rows of your own.
dxonnx convert pipeline.joblib -o exported.onnx --example rows.csv --allow-code
# Export the PyTorch model that build() in net.py returns.
dxonnx convert net.py:build --weights w.pt --input-shape 1,28,28 -o net.onnx
"""


@click.command(
    "convert", cls=Command, epilog=_EXAMPLES, short_help="Export a model from its framework, and check the export."
)
@click.argument("source")
@click.option("-o", "--out", required=True, type=_FILE, metavar="OUT.onnx", help="The file to write.")
@click.option("--weights", type=_FILE, help="Weights for a PyTorch, Keras or JAX model that is given as code.")
@click.option(
    "--input-shape",
    "input_shapes",
    multiple=True,
    metavar="SHAPE[:TYPE]",
    help="One input without its batch axis, such as 3,224,224 or 28,28,1:uint8. Repeat for each input.",
)
@click.option("--example", type=_FILE, help="Real inputs to check on (.npy, .npz or .csv), not random ones.")
@click.option("--opset", type=click.IntRange(min=7), default=18, show_default=True, help="The ONNX opset.")
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    help="The largest difference allowed, as a share of the output's size.  [default: 0.001; float16: 0.01]",
)
@click.option(
    "--missing-values/--no-missing-values",
    default=True,
    show_default=True,
    help="Also check copies of the rows with a value missing, where the source takes that.",
)
@click.option("--allow-code", is_flag=True, help="Load a format that can run code, such as pickle or joblib.")
@click.option("--overwrite", is_flag=True, help="Replace OUT.onnx if it exists.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON document.")
def command(source: str, out: Path, as_json: bool, **options: Any) -> None:
    """Export SOURCE to ONNX with a free batch axis, and check it against SOURCE in onnxruntime.

    \b
    SOURCE is one of:
      module:factory, file.py:factory   code that returns a model of any of these frameworks
      model.pt2, model.pt               PyTorch: an exported program, TorchScript or a saved module
      model.keras, model.h5             Keras
      a SavedModel folder               TensorFlow
      model.pkl, model.joblib           scikit-learn, with any XGBoost or LightGBM steps
      model.json, model.ubj             XGBoost
      model.txt                         LightGBM

    Of the files, all but .keras and the last three can run code when they are loaded, and need --allow-code.
    """
    from dxonnx.converters.frameworks import convert

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # Frameworks and users' factories print, and stdout is for the result alone.
    with redirect_stdout(sys.stderr):
        result = convert(source, out, **options)
    click.echo(json.dumps(result.to_json(), indent=2) if as_json else _summary(result))


def _summary(result: "Conversion") -> str:
    beside = f", with its weights in {result.weights_file}" if result.weights_file else ""
    inputs = f"your examples ({result.rows:,} of {result.rows:,})"
    if result.checked_on == "random":
        inputs = f"{result.rows:,} random inputs"
    sizes = " and ".join(map(str, result.batch_sizes))
    lines = [
        f"Wrote {result.path} ({result.framework}, opset {result.opset}){beside}.",
        *(f"  in   {tensor}" for tensor in result.inputs),
        *(f"  out  {tensor}" for tensor in result.outputs),
        f"It matches the source on {inputs} at batch sizes {sizes}, within {result.difference:.1e}.",
    ]
    if result.rows_with_missing_values:
        lines.append(f"It also matches on {result.rows_with_missing_values:,} copies with a value missing.")
    if result.unchecked_outputs:
        lines.append(f"Not checked, as the source has no such output: {', '.join(result.unchecked_outputs)}.")
    if result.checked_on == "random":
        lines.append("Random inputs can miss a fault that real ones show: give those with --example.")
    return "\n".join(lines)
