"""`dxonnx convert`."""

import os
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from dxonnx.cli import console, options, results
from dxonnx.cli.help_layout import Purpose, Topic, subcommand, topic

_EXAMPLES = """
# Export a scikit-learn model, and check the export on rows of your own.
dxonnx convert pipeline.joblib -o exported.onnx --example rows.csv --allow-code
# Export the PyTorch model that build() in net.py returns.
dxonnx convert net.py:build --weights w.pt --input-shape 1,28,28 -o net.onnx
"""


@subcommand(Purpose.COPIES, "Export a model from its framework, and check the export.", _EXAMPLES)
@click.argument("source")
@click.option("-o", "--out", required=True, type=options.PATH, metavar="OUT.onnx", help="The file to write.")
@click.option("--weights", type=options.PATH, help="Weights for a PyTorch, Keras or JAX model that is given as code.")
@click.option(
    "--input-shape",
    "input_shapes",
    multiple=True,
    metavar="SHAPE[:TYPE]",
    help="One input without its batch axis, such as 3,224,224 or 28,28,1:uint8. Repeat for each input.",
)
@click.option("--example", type=options.PATH, help="Real inputs to check on (.npy, .npz or .csv), not random ones.")
@options.option(
    Topic.OUTPUT, "--opset", type=click.IntRange(min=7), default=18, show_default=True, help="The ONNX opset."
)
@topic(Topic.GATES, options.copy_tolerances)
@options.option(
    Topic.GATES,
    "--missing-values/--no-missing-values",
    default=True,
    show_default=True,
    help="Also check copies of the rows with a value missing, where the source takes that.",
)
@click.option("--allow-code", is_flag=True, help="Load a format that can run code, such as pickle or joblib.")
@options.option(
    Topic.OUTPUT, "--report", type=options.PATH, metavar="FILE.html", help="Also write the report of `diff` there."
)
@options.together(options.overwrite, options.junit, options.as_json)
def command(as_json: bool, **given: Any) -> int:
    """Export SOURCE to ONNX with a free batch axis, and write it if `diff` passes it against SOURCE.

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
    from dxonnx.commands.convert.api import convert

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # Frameworks and users' factories print, and stdout is for the result alone.
    with redirect_stdout(sys.stderr), console.listener() as on_event:
        result = convert(on_event=on_event, **given)
    return results.show(result, as_json)
