"""For each task, two wide linear models that agree on the seeds, and that only a well aimed change sets apart."""

import numpy as np
import onnx

import dxonnx
from tests.support import builders

FEATURES = 200
SEEDS = builders.rows(24, FEATURES) / 100
ANGLES = np.linspace(0, 2 * np.pi, len(SEEDS), endpoint=False)
RING = SEEDS + np.pad(3.4 * np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1), ((0, 0), (0, FEATURES - 2)))
LADDER = SEEDS + np.pad(1.5 * np.arange(len(SEEDS))[:, None] - 18, ((0, 0), (0, FEATURES - 1)))
NOISE = {"noise": {"linf": 0.2}}


def linear(bias, rng_seed, gain=1.0):
    """Within `NOISE`, a random change moves an output by about 0.2 times `gain`, and the best one by over 2."""
    weights = np.random.default_rng(rng_seed).normal(size=(FEATURES, len(bias))) / np.sqrt(FEATURES)
    return builders.dense((weights * gain, bias))


def shaped(proto, shape, *nodes):
    """The model with `nodes` after its output `z0`, and the last result in `shape`."""
    graph = proto.graph
    graph.node.extend([*nodes, builders.node("Reshape", [nodes[-1].output[0] if nodes else "z0", "shape"], ["y"])])
    graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1, *shape]), "shape"))
    graph.output[0].CopyFrom(builders.port("y", ["N", *shape]))
    return proto


def detector(rng_seed):
    """Eight anchors of one class with fixed boxes, as `(5, 8)`. Only the first holds an object."""
    boxes = [np.linspace(-2, 2, 8), np.zeros(8), np.full(8, -3), np.full(8, -3)]
    bias = np.concatenate([*boxes, [-0.2], np.full(7, -5)])
    scores = linear(bias, rng_seed, gain=np.arange(40) >= 32)
    return shaped(scores, (5, 8), builders.node("Sigmoid", ["z0"], ["shares"]))


def segmenter(rng_seed):
    """Two classes of 3x3 pixels, which all move together."""
    weights = np.random.default_rng(rng_seed).normal(size=(FEATURES, 2)) / np.sqrt(FEATURES)
    bias = np.concatenate([np.linspace(1.2, 4, 9), np.zeros(9)])
    return shaped(builders.dense((weights.repeat(9, axis=1), bias)), (2, 3, 3))


def frames(rng_seed):
    """Four frames of three classes. Only the second is in doubt."""
    return shaped(linear([6, 0, 0, 0, 1.5, 0, 6, 0, 0, 0, 0, 6], rng_seed), (4, 3))


def ranker(rng_seed):
    """The first feature puts the seeds of `LADDER` in order, and the others move them."""
    weights = builders.rows(FEATURES, 1, rng_seed) / np.sqrt(FEATURES)
    weights[0] = 1
    return builders.dense((weights, np.zeros(1)))


def placer(rng_seed):
    """A plane, in which the first two features put the seeds of `RING` on a circle, and the others move them."""
    weights = builders.rows(FEATURES, 2, rng_seed) / np.sqrt(FEATURES)
    weights[:2] = np.eye(2) / 2
    return builders.dense((weights, np.zeros(2)))


@dxonnx.register_task
class Total(dxonnx.CustomTask):
    name = "total"
    tolerance = 2.0

    def distance(self, first, second):
        return (first - second).sum(axis=1)

    def separation(self, first, second):
        return (first - second).sum(dim=1)


EXAMPLES = {
    "classification": (lambda n: linear([1.5, 0, 0], n), {}),
    "multilabel": (lambda n: linear([1, -4, 4], n), {}),
    "activity": (lambda n: linear([1, -4, 4], n), {}),
    "regression": (lambda n: linear([5], n), {"tolerance": 1.5}),
    "embedding": (lambda n: linear(np.full(8, 3), n), {"min_cosine": 0.985}),
    "neighbours": (placer, {"min_overlap": 0.5}),
    "detection": (detector, {}),
    "segmentation": (segmenter, {}),
    "tokens": (frames, {}),
    "ctc": (frames, {}),
    "ranking": (ranker, {}),
    "generation": (lambda n: linear([1.5, 0, 0], n), {"min_margin": 0.1}),
    "values": (lambda n: linear([5, 5], n), {"tolerance": 0.25}),
    "custom": (lambda n: linear([5, 5], n), {"name": "total"}),
}


def example(task):
    """The models, and `fuzz`'s arguments. A task without an example fails here."""
    build, settings = EXAMPLES[task]
    seeds = {"neighbours": RING, "ranking": LADDER}.get(task, SEEDS)
    return [build(1), build(2)], {"seeds": seeds, "config": {"oracle": {task: settings}}, "constraints": NOISE}
