"""Whether `diff` names planted faults, with Polygraphy beside it: `python -m benchmarks.causes [SUITE...]`.

Polygraphy's column is filled where `polygraphy` and `onnx_graphsurgeon` are installed.
"""

import contextlib
import importlib.util
import io
import itertools
import os
import time
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
import onnxruntime

import dxonnx
from benchmarks import common, copies, faults, resnet18, text
from dxonnx.causes.pieces import Piece
from dxonnx.events import Progress
from dxonnx.graphs.graph import Graph

_MOST_NODES = 3
_LEVELS = ("EXTENDED", "ALL", "EXTENDED", "BASIC")
_TWO = "two at once"
_DRAWS = 6
_POLYGRAPHY_BYTES = 10_000_000
"""It writes the model again at each step, so it is run on the small ones only."""
_LEAST_EFFECT = 1e-4
"""A fault has to move an output by this share of its size, or it is planted anew."""
_EXPORTS = """
dynamo_cnn dynamo_lstm dynamo_multiout dynamo_regression dynamo_resnet dynamo_twoinput dynamo_vit dynamo_vit_op23
jax_cnn jax_mobilenet keras_cnn keras_gru keras_resnet keras_uint8 keras_vit legacy_gru legacy_mlp legacy_resnet_op13
legacy_vit_fixed1 legacy_vit_op17 skl_mlp_zipmap skl_randomforest tf2onnx_cnn_op18_fixed1
""".split()
_QUANTIZED_EXPORTS = ("dynamo_cnn", "legacy_mlp", "legacy_resnet", "keras_resnet")
RNG_SEED = int(os.environ.get("DXONNX_RNG_SEED", "0"))


@dataclass
class Subject:
    """An original, the sound copy that faults are planted in, and how `diff` is called for them."""

    original: Path
    sound: Path
    seeds: Any
    kinds: Sequence[str]
    options: dict[str, Any] = field(default_factory=dict)


def _session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _random_feed(model: onnx.ModelProto, rng: faults.Rng) -> dict[str, np.ndarray]:
    feed = {}
    for value in model.graph.input:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        shape = [each.dim_value or (12 if axis else 1) for axis, each in enumerate(value.type.tensor_type.shape.dim)]
        whole = (
            rng.integers(0, 2 if "type" in value.name else 255, shape) if "mask" not in value.name else np.ones(shape)
        )
        feed[value.name] = (rng.normal(size=shape) if dtype.kind == "f" else whole).astype(dtype)
    return feed


def _all_tensors(model: onnx.ModelProto, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    exposed, graph = deepcopy(model), Graph.from_model(model)
    exposed.graph.output.extend(onnx.ValueInfoProto(name=x) for x in graph.producers if x not in graph.outputs)
    names = [value.name for value in exposed.graph.output]
    found = zip(names, _session(exposed).run(names, feed), strict=True)
    return feed | {name: values for name, values in found if isinstance(values, np.ndarray)}


def _outputs(model: onnx.ModelProto, feeds: Sequence[dict[str, np.ndarray]]) -> np.ndarray:
    session = _session(model)
    values = (each for feed in feeds for each in session.run(None, feed))
    return np.concatenate([np.ravel([*x[0].values()] if isinstance(x, list) else x) for x in values]).astype(float)


def _broken(sound: onnx.ModelProto, kind: str, rng: faults.Rng) -> tuple[onnx.ModelProto, list[list[str]]] | None:
    """Plants a fault that runs and has an effect, or two. Gives the copy, and the nodes of each fault."""
    feeds = [_random_feed(sound, rng) for _ in range(8 if sound.ByteSize() < 1e6 else 1)]
    plants = faults.FLOAT_FAULTS | faults.FUSED_FAULTS | faults.QUANTIZED_FAULTS
    model, found, before = sound, [], _outputs(sound, feeds)
    for _ in range(_DRAWS * (1 + (kind == _TWO))):
        trial = deepcopy(model)
        nodes = faults.planted(trial, plants[rng.choice(list(faults.FLOAT_FAULTS)) if kind == _TWO else kind], rng)
        # Many a planted graph is not valid.
        with contextlib.suppress(Exception):
            after = _outputs(trial, feeds) if nodes and nodes not in found else before
            if nodes and np.abs(after - before).max() > _LEAST_EFFECT * before.std():
                model, found, before = trial, [*found, nodes], after
        if len(found) == 1 + (kind == _TWO):
            return model, found
    return None


def _polygraphy(original: onnx.ModelProto, copy: onnx.ModelProto, rng: faults.Rng) -> tuple[list[str], list[str]]:
    """Runs `debug reduce` on a copy that has kept its names. Gives the nodes left, and the original's for them.

    A piece fails where, on the original's tensors, its results differ from the original's of the same names.
    """
    from polygraphy.json import save_json
    from polygraphy.tools._main import main

    feed = _random_feed(original, rng)
    golden = _all_tensors(original, feed)
    values = _all_tensors(copy, feed) | golden

    def answer(_: str) -> str:
        piece = onnx.load("polygraphy_debug.onnx")
        session = _session(piece)
        given = session.run(None, {each.name: values[each.name] for each in session.get_inputs()})
        pairs = [(golden[x.name], own) for x, own in zip(piece.graph.output, given, strict=True) if x.name in golden]
        same = (a.shape == b.shape and np.allclose(b, a, 1e-4, 1e-5 * max(np.abs(a).max(), 1)) for a, b in pairs)
        return "p" if all(same) else "f"

    with contextlib.chdir(common.scratch("")), contextlib.redirect_stdout(io.StringIO()):
        for earlier in ("folded.onnx", "reduced.onnx"):
            Path(earlier).unlink(missing_ok=True)
        onnx.save(copy, "whole.onnx")
        save_json([feed], "inputs.json")
        shapes = [f"{name}:{list(each.shape)}".replace(" ", "") for name, each in feed.items()]
        # Its manual asks for fixed shapes and folded constants first.
        fold = "surgeon sanitize whole.onnx -o folded.onnx --fold-constants --override-input-shapes"
        reduce = "debug reduce folded.onnx -o reduced.onnx --load-inputs inputs.json --force-fallback-shape-inference"
        for command in ([*fold.split(), *shapes], reduce.split()):
            # Without --check it asks after each piece, which saves starting a process for each.
            with mock.patch("builtins.input", answer), mock.patch("sys.argv", ["polygraphy", *command, "--silent"]):
                main()
        reduced = Graph.from_model(onnx.load("reduced.onnx"))
    whole = Graph.from_model(original)
    results = [name for name in reduced.outputs if name in whole.producers]
    theirs = Piece.cut(whole, results, {*reduced.inputs, *reduced.initializers}).computing()
    return [node.name for node in reduced.nodes if reduced.computes_data(node)], [node.name for node in theirs]


def _is_hit(nodes: Sequence[str], original_nodes: Sequence[str], planted: list[list[str]], by_original: bool) -> bool:
    """Tells whether a few nodes hold a planted one. One that was dropped or may be fused goes by the original's."""
    named = {*nodes, *original_nodes} if by_original else set(nodes)
    return len(nodes) <= _MOST_NODES and any(named.intersection(each) for each in planted)


def _diff(subject: Subject, copy: onnx.ModelProto) -> tuple[Any, float]:
    """Gives `diff`'s record of a copy, and the CPU seconds that it spent on the causes."""
    started: list[float] = []

    def listen(event: object) -> None:
        if event == Progress("looking for the cause", 0, 1):
            started.append(time.process_time())

    path = copies.saved(copy, common.scratch("planted.onnx"))
    result = dxonnx.diff([subject.original, path], subject.seeds, on_event=listen, **subject.options)
    return result.copies[0], time.process_time() - started[0] if started else 0.0


def trial(subject: Subject, kind: str | None, level: str | None, rng: faults.Rng) -> dict[str, Any] | None:
    """Runs `diff` on a copy with one kind of fault, or on a sound one. Gives None where the kind doesn't fit."""
    sound = onnx.load(subject.sound)
    made = _broken(sound, kind, rng) if kind else (sound, [])
    if made is None:
        return None
    copy, planted = faults.optimised(made[0], level) if level else made[0], made[1]
    row: dict[str, Any] = {"model": subject.sound.stem, "fault": kind, "optimised": level, "planted": planted}
    if level:
        # An extra activation may be fused into the node before it.
        planted = [[*nodes, *(name.removesuffix("/extra") for name in nodes)] for nodes in planted]
    by_original = bool(level) or kind in ("dropped node", _TWO)
    if (
        kind
        and subject.sound == subject.original
        and sound.ByteSize() < _POLYGRAPHY_BYTES
        and importlib.util.find_spec("polygraphy")
    ):
        try:
            row["polygraphy"] = _is_hit(*_polygraphy(sound, copy, np.random.default_rng(0)), planted, by_original)
        except (Exception, SystemExit) as error:
            row["polygraphy_error"] = str(error)[:80]
    old = faults.scramble(copy, rng)
    found, seconds = _diff(subject, copy)
    first = found.causes[0] if found.causes else None
    nodes = [old.get(name, name) for name in first.nodes] if first else []
    hit = first is not None and _is_hit(nodes, first.original_nodes, planted, by_original)
    summary = first.summary if first else found.cause_note
    return row | {
        "grade": found.grade,
        "cause": bool(first),
        "hit": hit,
        "nodes": nodes,
        "cpu": seconds,
        "says": summary,
    }


def _named(path: Path) -> Path:
    return copies.saved(faults.with_node_names(onnx.load(path)), common.scratch(path.name))


def exporters() -> Iterator[Subject]:
    kinds = itertools.cycle([*list(faults.FLOAT_FAULTS)[:-1], _TWO])
    for name in _EXPORTS:
        path = _named(common.data() / f"exporters/{name}.onnx")
        yield Subject(
            path, path, "random:32", ["tree's branch"] * 3 if "forest" in name else [*itertools.islice(kinds, 6)]
        )


def quantized() -> Iterator[Subject]:
    rng = np.random.default_rng(RNG_SEED)
    for name, style in itertools.product(_QUANTIZED_EXPORTS, ("QDQ", "QOperator")):
        path = _named(common.data() / f"exporters/{name}.onnx")
        model = onnx.load(path)
        # Each seed gets an offset and a size of its own, since pooling would make plain noise all alike.
        seeds = np.concatenate([x for _ in range(200) for x in _random_feed(model, rng).values()])
        seeds = np.float32([each * rng.uniform(0.2, 2) + rng.normal() for each in seeds])
        sound = copies.quantized(path, common.scratch(f"{name}_{style}.onnx"), style, seeds)
        config = {"models": {"default": {"divide": 1}}}
        yield Subject(path, sound, seeds, list(faults.QUANTIZED_FAULTS), {"config": config})


def resnet() -> Iterator[Subject]:
    original, _, reduced, _ = resnet18.files()
    photos, options = common.data() / "imagenet", {"config": resnet18.CONFIG}
    kinds = ["attribute", _TWO]
    yield Subject(original, original, photos, kinds, options | {"limit": 16})
    yield Subject(original, reduced, photos, list(faults.QUANTIZED_FAULTS), options | {"limit": 100})


def minilm() -> Iterator[Subject]:
    original, int8, _ = text.built("minilm")
    reviews = common.data() / "text/reviews.csv"
    options = {"tokenizer": original.with_name("tokenizer.json"), "limit": 60}
    yield Subject(original, original, reviews, ["scaled constant", "replaced operator"], options)
    yield Subject(original, int8, reviews, ["weight scale"], options)
    fused = common.scratch("minilm_fused.onnx")
    if not fused.exists():
        from onnxruntime.transformers.optimizer import optimize_by_fusion

        copies.saved(optimize_by_fusion(onnx.load(original), "bert", 12, 384).model, fused)
    yield Subject(original, fused, reviews, ["num_heads"], options)


SUITES = {"exporters": exporters, "quantized": quantized, "resnet18": resnet, "minilm": minilm}


def trials(suite: str) -> Iterator[dict[str, Any]]:
    """Yields a row for each subject's sound copy and for each of its faults. Every other fault is optimised."""
    levels, turn = itertools.cycle(_LEVELS), itertools.count()
    for index, subject in enumerate(SUITES[suite]()):
        for place, kind in enumerate([None, *subject.kinds]):
            level = next(levels) if kind is None or next(turn) % 2 else None
            if row := trial(subject, kind, level, np.random.default_rng([RNG_SEED, index, place])):
                yield row


def summary(name: str, rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    failed = [row for row in rows if row["fault"] and row["grade"] == "different"]
    peer = [row for row in failed if "polygraphy" in row]
    sound = [row for row in rows if not row["fault"]]
    return {
        "": name,
        "planted": len(rows) - len(sound),
        "failed": len(failed),
        "named": sum(row["hit"] for row in failed),
        "no cause": sum(not row["cause"] for row in failed),
        "sound with a cause": f"{sum(row['cause'] for row in sound)} of {len(sound)}",
        "Polygraphy named": f"{sum(row['polygraphy'] for row in peer)} of {len(peer)}",
        "most CPU s": max((row["cpu"] for row in failed), default=None),
    }


def main() -> None:
    by_suite = {name: list(trials(name)) for name in common.choose(SUITES)}
    rows = [row for own in by_suite.values() for row in own]
    common.publish(f"causes-{'-'.join(by_suite)}", rows)
    groups = by_suite | {
        kind: [x for x in rows if x["fault"] == kind] for kind in {row["fault"] for row in rows} - {None}
    }
    groups |= {"optimised": [x for x in rows if x["optimised"]], "plain": [x for x in rows if not x["optimised"]]}
    common.publish("causes", [summary(name, own) for name, own in (groups | {"all": rows}).items()])


if __name__ == "__main__":
    main()
