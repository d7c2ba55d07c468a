"""The smallest pair of models that shows a cause, with an input and a script that needs only onnxruntime."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

import numpy as np
import onnx
from google.protobuf.message import EncodeError

from dxonnx.causes.activations import DEQUANTIZE
from dxonnx.causes.pairing import Pairing
from dxonnx.causes.pieces import Piece, with_graph
from dxonnx.errors import ModelError
from dxonnx.external_data import with_weights
from dxonnx.graphs.edits import rename_tensors
from dxonnx.graphs.graph import Graph, walk
from dxonnx.inputs.form import Array
from dxonnx.models.model import Model
from dxonnx.runtimes.base import Runtime
from dxonnx.runtimes.onnx_runtime import OnnxRuntime

FOLDER = "reproducer"
FILES = ("original.onnx", "copy.onnx", "input.npz", "reproduce.py")
CONTENTS = "The reproducer holds some of the models' weights, and values computed from one of your seeds"

_SCRIPT = "reproduce.py.template"
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Side:
    """One of the two pieces, with its input and the runtime that it is open in."""

    model: onnx.ModelProto
    feed: Mapping[str, Array]
    runtime: Runtime

    def outputs(self) -> list[Array]:
        return self.runtime.run([value.name for value in self.model.graph.output], self.feed)


def block_sides(pairing: Pairing, tensors: Sequence[str], original: Model, copy: Model) -> tuple[Side, Side]:
    """Cuts out what computes some of the original's `tensors` in both graphs, on the worst seed's values."""
    inner = {name for node in pairing.original_piece(tensors).computing() for name in node.reads}
    results = [tensor for tensor in tensors if tensor not in inner]
    roots = {pairing.activations[tensor].root for tensor in tensors}
    # The next node sees a quantized tensor in its last form.
    seen = [[x for x in pairing.activations[tensor].forms if x in pairing.copy.types][-1] for tensor in results]
    pieces = (
        Piece.cut(pairing.original, results, pairing.activations.keys() - set(tensors)),
        Piece.cut(pairing.copy.graph, seen, {each.root for each in pairing.activations.values()} - roots),
    )
    sides = []
    for piece, values, model in zip(pieces, (pairing.expected, pairing.values.values), (original, copy), strict=True):
        if not values.keys() >= set(piece.sources):
            raise ModelError(f"A piece of {model.name} can't be run alone.", "Cut a larger one.")
        feed = {name: values[name][0] for name in piece.sources}
        proto = piece.model(feed)
        for output, tensor in zip(proto.graph.output, results, strict=True):
            if model is copy and output.name in pairing.quantizers and pairing.types[tensor].is_float:
                _dequantize(proto, output, pairing)
        sides.append(Side(proto, feed, model.runtime.open_edit(with_graph(model.file, proto))))
    return sides[0], sides[1]


def _dequantize(model: onnx.ModelProto, output: onnx.ValueInfoProto, pairing: Pairing) -> None:
    """Makes a piece give floats where it ends in integers."""
    if steps := pairing.quantizers[output.name].steps:
        names = [f"{output.name}/{part}" for part in ("scale", "zero_point", "dequantized")]
        model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (steps.scale, steps.zero_point), names))
        model.graph.node.append(onnx.helper.make_node(DEQUANTIZE, [output.name, *names[:2]], names[2:]))
        output.name = names[2]


def reproducer(original: Side, copy: Side) -> dict[str, bytes]:
    """Gives the folder's files by name, or none where the two pieces give the same on this input."""
    outputs = [original.outputs()] * 2
    # Where the copy throws, so does the script.
    with contextlib.suppress(ModelError):
        outputs[1] = copy.outputs()
        if all(map(_is_same, *outputs)):
            return {}
    arrays: dict[str, Array] = {}
    files, calls = {}, {}
    for role, side, own in zip(("original", "copy"), (original, copy), outputs, strict=True):
        files[f"{role}.onnx"] = _saved(_with_shared_inputs(side, own, arrays))
        if isinstance(side.runtime, OnnxRuntime):
            calls[role] = f"run({f'{role}.onnx'!r}, {', '.join(map(repr, side.runtime.session_settings))})"
        else:
            recorded = {f"{role}_output_{index}": values for index, values in enumerate(own)}
            arrays |= recorded
            calls[role] = f"[VALUES[name] for name in {list(recorded)}]  # What {side.runtime} gave."
    archive = io.BytesIO()
    storable: dict[str, Array] = {name: x.astype(str) if x.dtype == object else x for name, x in arrays.items()}
    np.savez_compressed(archive, **storable)  # type: ignore[arg-type]
    runtimes = " and ".join(dict.fromkeys(str(side.runtime) for side in (original, copy)))
    template = resources.files(__package__).joinpath(_SCRIPT).read_text()
    script = template.format(runtimes=runtimes, contents=CONTENTS, rounding=_ROUNDING, **calls)
    return files | {"input.npz": archive.getvalue(), "reproduce.py": script.encode()}


def _saved(piece: onnx.ModelProto) -> bytes:
    try:
        return bytes(with_weights(piece).SerializeToString())
    except (EncodeError, ValueError) as error:
        raise ModelError("The piece is over the 2 GB that one ONNX file holds.") from error


def _is_same(expected: Array, given: Array) -> bool:
    """Compares as the script does."""
    if expected.shape != given.shape or expected.dtype.kind != "f":
        return np.array_equal(expected, given)
    with np.errstate(invalid="ignore"):
        return bool(np.abs(given - expected).max(initial=0) <= _ROUNDING * np.abs(expected).max(initial=0))


def _with_shared_inputs(side: Side, outputs: list[Array], arrays: dict[str, Array]) -> onnx.ModelProto:
    """Names each input after its values in `arrays`, and adds those that are new. It edits the side's model."""
    graph = side.model.graph
    names: dict[str, str] = {}
    for name, values in side.feed.items():
        same = (key for key, other in arrays.items() if other.dtype == values.dtype and np.array_equal(other, values))
        names[name] = next((key for key in same if key not in names.values()), f"piece_input_{len(arrays)}")
        arrays[names[name]] = values
    for value, values in zip(graph.output, outputs, strict=True):
        kind = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, kind, [None] * values.ndim))
    for value in (*graph.input, *graph.output):
        value.name = names.get(value.name, value.name)
    for proto in graph.node:
        rename_tensors(proto, lambda name: names.get(name, name))
    # Exporters leave stack traces in these, with the paths of the user's code.
    for node in walk(Graph.from_proto(graph).nodes):
        node.proto.ClearField("doc_string")
        node.proto.ClearField("metadata_props")
    return side.model
