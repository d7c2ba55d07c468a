"""Finds seeds whose words or categories a model doesn't know. It ignores them, so its answers prove little."""

from collections.abc import Iterator, Sequence

import numpy as np

from dxonnx.graphs.graph import Node
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.types import input_type
from dxonnx.models.model import Model
from dxonnx.models.probes import Probe
from dxonnx.text import counted, some

_ENCODERS = ("OneHotEncoder", "LabelEncoder", "TfIdfVectorizer")
_MOST_SEEDS = 100


def vocabulary_doubts(models: Sequence[Model], seeds: Seeds, rows: Array) -> Iterator[str]:
    """Yields a doubt where the seeds' words or categories are mostly unknown to the models, which then ignore them."""
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_SEEDS)).astype(np.intp)]
    if input_type(seeds.form).tokenized and (share := models[0].adapter.unknown_share(seeds.take(rows))) > 0.5:
        yield f"{share:.0%} of the seeds' tokens are unknown to the tokenizer. Check that it is the model's own"
    # An original that its framework runs has no graph, and its export has the same encoders.
    model = next((model for model in models if model.adapter.has_graph), None)
    if model is None or not any(kind in model.file.operators for kind in _ENCODERS):
        return
    graph = model.file.graph()
    encoders = [node for node in graph.nodes if graph.computes_data(node) and _encodes(node)]
    probe = Probe(model, graph, [node.outputs[0] for node in encoders])
    seen = [probe.tensors(seeds, row) for row in rows.tolist()] if encoders else []
    for node in encoders:
        unknown = sum(_is_unknown(node, tensors[node.outputs[0]]) for tensors in seen)
        if 2 * unknown > len(rows):
            what = "words" if node.op_type == "TfIdfVectorizer" else "categories"
            known = f", such as {some(_known_texts(node), 3)}" if _known_texts(node) else ""
            lacking = f"{unknown:,} of {counted(len(rows), 'seed')} have none of the {what}"
            yield f"{lacking} that the encoder {node.label!r} knows{known}. Check their spelling"


def _known_texts(node: Node) -> list[str]:
    keys = [key for key in node.attributes if key in ("cats_strings", "keys_strings", "pool_strings")]
    return [repr(text) for key in keys for text in node.attributes[key]]


def _encodes(node: Node) -> bool:
    """Tells whether a node encodes words or categories.

    A LabelEncoder of one key only tests for a missing value, and one of numbers may give the model's label.
    """
    return len(_known_texts(node)) > 1 if node.op_type == "LabelEncoder" else node.op_type in _ENCODERS


def _is_unknown(node: Node, encoded: Array) -> bool:
    if node.op_type != "LabelEncoder":
        return not encoded.any()
    attributes = node.attributes
    default = (
        attributes.get("default_float", -0.0) if encoded.dtype.kind == "f" else attributes.get("default_int64", -1)
    )
    codes = attributes.get("values_floats") or attributes.get("values_int64s")
    return isinstance(codes, list) and default not in codes and not np.isin(encoded, codes).any()
