"""Decides problems on networks: `decide` for any one, and the solver for the seeds of a run."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from scipy.special import log_softmax

from dxonnx.converters import TorchGraph, to_torch
from dxonnx.converters.graph.batches import MISFITS
from dxonnx.errors import ModelError, UnsupportedGraphError
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras, Sample
from dxonnx.model_files.file import ModelFile
from dxonnx.models.model import Model
from dxonnx.proofs.base import Candidate, Open, Outcome, Problem, Proved, Solver
from dxonnx.proofs.claims import Case
from dxonnx.proofs.errors import OUT_OF_TIME, NotCovered
from dxonnx.proofs.feeding import FLOAT64, require_plain_arithmetic, score_source_of
from dxonnx.proofs.networks.affine import Affine
from dxonnx.proofs.networks.bounds import ProofTimeout
from dxonnx.proofs.networks.goals import NO_FINDING, Found, Goal, Unprovable
from dxonnx.proofs.networks.input_splits import split_inputs
from dxonnx.proofs.networks.network import Network
from dxonnx.proofs.networks.neuron_splits import NeuronSplits
from dxonnx.proofs.networks.reader import NetworkReader
from dxonnx.tasks.class_head import ClassHead
from dxonnx.text import reason

_MOST_INPUTS = 20_000
"""The way into a model is measured with one probe for each, which takes a time that grows with their square."""
_PROBED_AT_ONCE = 256
_FEEDING_ROUNDINGS = 8
"""For the casts, the scale, the mean and the deviation, and for those constants' own rounding."""
_LEAST_LOG_PROBABILITY = -8.0
"""Below this, the rounding of a sigmoid near 1 shows in its logarithm."""
_LEAST_SIZE = 1e-3
"""Smaller scores may be all rounding, as the log-probability of a sure class is."""
_MISREADING = 1e-3
"""A reading that is off by this share of the scores' size is wrong. Rounding leaves about a thousandth of it."""


def decide(network: Network, problem: Problem) -> Outcome:
    """Decides a problem whose region is the network's input, and whose claim is about its outputs."""
    if not (np.isfinite(problem.region.low) & np.isfinite(problem.region.high)).all():
        raise NotCovered("a value is missing, or may grow without limit")
    possible = (case for case in problem.claim.cases if not np.isposinf(case.limits).any())
    cases = [Case(case.rows[case.limits > -math.inf], case.limits[case.limits > -math.inf]) for case in possible]
    if not cases:
        return Proved(0.0)
    if not all(len(case.rows) for case in cases):
        return Open(NO_FINDING)
    try:
        with torch.inference_mode(False), torch.no_grad():
            goal = Goal(network, problem, cases)
            if goal.space.splits_inputs:
                split_inputs(goal)
            else:
                NeuronSplits(goal).run()
    except Found as found:
        return Candidate(found.values)
    except Unprovable as error:
        return Open(str(error))
    except ProofTimeout:
        return Open(OUT_OF_TIME)
    return Proved(goal.slack)


@contextmanager
def reading(file: ModelFile) -> Iterator[TorchGraph]:
    """Gives a model's graph to read, and puts the model's name to whatever isn't covered."""
    try:
        with torch.inference_mode(False), torch.no_grad():
            yield to_torch(file.for_torch())
    except UnsupportedGraphError as error:
        raise NotCovered(f"{file.name} has no torch form ({'; '.join(error.blockers)})") from error
    except NotCovered as error:
        raise NotCovered(f"{file.name} {error}") from error
    except (*MISFITS, ModelError) as error:
        raise NotCovered(f"{file.name} can't be read as a network ({reason(error)})") from error


def check_reading(name: str, own: Array, expected: Array) -> None:
    """Raises `NotCovered` unless a network gives what the runtime does, on the rows where that is finite."""
    rows = np.isfinite(expected).all(1) & np.isfinite(own).all(1)
    size = max(np.abs(expected[rows]).max(initial=0), _LEAST_SIZE)
    if not np.allclose(own[rows], expected[rows], 0, _MISREADING * size):
        raise NotCovered(f"{name} gives other values in its runtime than its graph should")


def _comparable(model: Model, scores: Array) -> Array:
    """Gives a classifier's scores as the log-probabilities that its runtime's rounding leaves visible."""
    parts = np.split(scores, np.cumsum([output.width for output in model.outputs[:-1]], dtype=int), axis=1)
    for index, output in enumerate(model.outputs):
        if isinstance(output.head, ClassHead):
            parts[index] = log_softmax(parts[index], axis=1).clip(min=_LEAST_LOG_PROBABILITY)
    return np.hstack(parts)


class NetworkSolver(Solver):
    """Reads all the models into one network, whose input is a seed and then its other inputs."""

    name = "linear bounds"

    def __init__(self, models: Sequence[Model], form: InputSpec, sample: Sample) -> None:
        if form.ragged:
            raise NotCovered("the seeds differ in size")
        self._form = form
        self._extras = {name: each.shape[1:] for name, each in sample[1].items() if each.dtype.kind in "fiub"}
        self._shapes = [form.shape, *self._extras.values()]
        reader = NetworkReader()
        self._network = reader.network(Affine.joined([self._scores(reader, model) for model in models]))
        inputs = np.hstack([sample[0].reshape(len(sample[0]), -1), self._flat(sample[1], len(sample[0]))])
        scores = self._network(torch.from_numpy(inputs)).numpy().reshape(len(inputs), len(models), -1)
        for index, model in enumerate(models):
            check_reading(model.name, _comparable(model, scores[:, index]), _comparable(model, model.scores(*sample)))

    def solve(self, problem: Problem) -> Outcome:
        region, size = problem.region, len(problem.region.seed)
        others = self._flat(problem.extras, 1)[0]
        seed, low, high = (np.concatenate([each, others]) for each in (region.seed, region.low, region.high))
        wider = replace(region, seed=seed, low=low, high=high, step=np.pad(region.step, (0, len(others))))
        return decide(
            self._network, replace(problem, region=wider, first_finding=lambda x: problem.first_finding(x[:, :size]))
        )

    def _flat(self, extras: Extras, rows: int) -> Array:
        return np.hstack([np.zeros((rows, 0)), *(extras[name].reshape(rows, -1) for name in self._extras)])

    def _scores(self, reader: NetworkReader, model: Model) -> Affine:
        require_plain_arithmetic(model)
        sources = [score_source_of(model, output) for output in model.outputs]
        if any(source.of_logs for source in sources):
            raise NotCovered(f"{model.name} gives probabilities that come from no final softmax or sigmoid")
        fed = self._feed(model)
        scores = []
        with reading(model.file) as graph:
            tensors = reader.read(graph, fed, [source.tensor for source in sources])
            for tensor, source in zip(tensors, sources, strict=True):
                width = len(source.weights)
                if tensor.size not in (width, width * (model.adapter.fixed_batch or 1)):
                    raise NotCovered(f"gives {source.tensor!r} in a shape that no solver reads")
                weights = sparse.csr_array(source.weights.T.astype(np.float64))
                first_row = tensor.picked(np.arange(width))
                scores.append(first_row.mapped(weights, source.offset.shape) + Affine.constant(source.offset))
        return Affine.joined(scores)

    def _feed(self, model: Model) -> dict[str, Affine]:
        """Gives each of the model's tensors for one input, which a fixed batch repeats."""
        preprocessor = model.preprocessor
        if set(preprocessor.batch_axes.values()) - {0, None}:
            raise NotCovered(f"{model.name} doesn't take its batch first")
        measured = self._measure_feed(model)
        fed = {}
        for spec in model.file.inputs:
            matrix, offset = measured[spec.name]
            if spec in preprocessor.searched_inputs and spec.dtype not in ("float32", "float64"):
                # Whole numbers are rounded on the way in, unless they are the stored ones as they are.
                is_moved = (matrix.data == 1).all() and np.diff(matrix.indptr).max() == 1 and not offset.any()
                if spec.dtype != self._form.dtype or not is_moved:
                    raise NotCovered(f"{model.name} takes {spec.name!r} as {spec.dtype}")
            tensor = Affine.of(0, matrix.shape[1:]).mapped(matrix, offset.shape) + Affine.constant(offset)
            batch = () if preprocessor.batch_axes[spec.name] is None else (spec.batch_size or 1,)
            fed[spec.name] = tensor.scaled(1.0, _FEEDING_ROUNDINGS).broadcast((*batch, *offset.shape))
        return fed

    def _measure_feed(self, model: Model) -> dict[str, tuple[sparse.csr_array, Array]]:
        """Gives the matrix and the offset from the network's input to each tensor. Preprocessing is affine."""
        sizes = [math.prod(shape) for shape in self._shapes]
        count = sum(sizes)
        if count > _MOST_INPUTS:
            raise NotCovered(f"a seed has over {_MOST_INPUTS:,} values")
        if model.preprocessor.vocabularies:
            raise NotCovered(f"{model.name} takes texts")

        def feed(flat: Array) -> dict[str, Array]:
            pieces = np.split(flat, np.cumsum(sizes[:-1], dtype=int), axis=1)
            stored, *others = (each.reshape(-1, *shape) for each, shape in zip(pieces, self._shapes, strict=True))
            extras = dict(zip(self._extras, others, strict=True))
            tensors = model.preprocessor(torch.from_numpy(stored), extras, FLOAT64)
            return {name: each.numpy() for name, each in tensors.items()}

        at_zero = feed(np.zeros((1, count)))
        columns: dict[str, list[sparse.csr_array]] = {name: [] for name in at_zero}
        for start in range(0, count, _PROBED_AT_ONCE):
            for name, values in feed(np.eye(min(_PROBED_AT_ONCE, count - start), count, start)).items():
                columns[name].append(sparse.csr_array((values - at_zero[name]).reshape(len(values), -1)))
        return {name: (sparse.vstack(columns[name]).T.tocsr(), at_zero[name][0]) for name in at_zero}
