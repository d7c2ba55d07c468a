"""Plants faults in the models under test, and tells which inputs catch them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dxonnx.errors import ModelError
from dxonnx.events import Caution, Listener, Progress, ignore
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Extras, Seeds
from dxonnx.model_files.mutation import Mutation, Mutator
from dxonnx.models.model import Model
from dxonnx.models.model_set import ModelSet, sample_of
from dxonnx.runtimes import open_runtimes
from dxonnx.tasks.base import Task

LEAST_AGREEMENT = 0.95
"""A mutant that disagrees with its original on more of the seeds would be caught by any test at all."""
_TRIES_A_MUTANT = 10
"""In a model so small that nearly every fault shows, the draw gives up after this many."""
_BYTES_AT_ONCE = 300_000_000
"""Mutants are opened in groups, since each opening starts a process. A group takes a few times this in memory."""

InputSet = Callable[[], Iterable[tuple[Array, Extras]]]
"""Gives the same batches of stored inputs each time that it is called."""


@dataclass(frozen=True)
class Mutant:
    """What it takes to make one faulty copy again. Only a few at a time are held in memory."""

    model: Model
    mutator: Mutator
    mutation: Mutation

    @property
    def layer(self) -> str:
        return self.mutator.layers[self.mutation.layer].name


def plant(model_set: ModelSet, seeds: Seeds, count: int, rng_seed: int, on_event: Listener) -> list[Mutant]:
    """Draws at most `count` mutants that agree with their originals on nearly all seeds, shared among the models."""
    mutators = dict(_mutators(model_set.models, on_event))
    rows = sample_of(seeds)
    sample = [(seeds.take(rows), seeds.take_extras(rows))]
    kept: list[Mutant] = []
    for index, (model, mutator) in enumerate(mutators.items()):
        wanted = len(range(index, count, len(mutators)))
        mutations = itertools.islice(
            mutator.mutations(np.random.default_rng([rng_seed, index])), wanted * _TRIES_A_MUTANT
        )
        planted: list[Mutant] = []
        while len(planted) < wanted:
            on_event(Progress("planting faults", len(kept) + len(planted), count))
            # Twice as many as are missing, so that one opening is usually enough.
            size = min(2 * (wanted - len(planted)), _group_size(mutator))
            drawn = [Mutant(model, mutator, mutation) for mutation in itertools.islice(mutations, size)]
            if not drawn:
                subtle = f"agree with it on {LEAST_AGREEMENT:.0%} of the seeds"
                on_event(
                    Caution(
                        f"Of {wanted} mutants wanted of {model.name}, only {len(planted)} were found that {subtle}."
                    )
                )
                break
            opened = _open(drawn)
            agreement = 1 - _disagreements(model_set.task, model, list(opened.values()), sample).mean(axis=0)
            planted += itertools.compress(opened, agreement >= LEAST_AGREEMENT)
        kept += planted[:wanted]
    return kept


def catches(task: Task, mutants: Sequence[Mutant], sets: Sequence[InputSet], on_event: Listener) -> list[Array]:
    """Gives, for each set, `(inputs, mutants)`: whether the mutant disagrees with its original on that input."""
    columns: list[list[Array]] = [[] for _ in sets]
    done = 0
    for group in _groups(mutants):
        opened = list(_open(group).values())
        for index, inputs in enumerate(sets):
            on_event(Progress("running the mutants", done, len(mutants) * len(sets)))
            columns[index].append(_disagreements(task, group[0].model, opened, inputs()))
            done += len(group)
    return [np.concatenate(parts, axis=1) for parts in columns]


def expected_catch(caught: Array, size: int) -> float:
    """Counts how many mutants `size` inputs catch, as the mean over all such subsets of `(inputs, mutants)`."""
    drawn = np.arange(size)[:, None]
    missing = len(caught) - caught.sum(axis=0)
    all_miss = np.prod((missing - drawn).clip(0) / (len(caught) - drawn), axis=0)
    return float(np.sum(1 - all_miss))


def _mutators(models: Sequence[Model], on_event: Listener) -> Iterator[tuple[Model, Mutator]]:
    """Yields the models that faults can be planted in, and warns of the others."""
    for model in models:
        if model.is_random:
            on_event(Caution(f"{model.name} answers at random, which would pass for a fault. None are planted in it."))
            continue
        try:
            yield model, Mutator(model.file)
        except ModelError as error:
            on_event(Caution(f"{error.problem} No faults are planted in it."))


def _group_size(mutator: Mutator) -> int:
    return max(_BYTES_AT_ONCE // mutator.bytes, 1)


def _groups(mutants: Sequence[Mutant]) -> Iterator[list[Mutant]]:
    """Yields the mutants in groups of one model that fit in memory together."""
    for mutator, of_one_model in itertools.groupby(mutants, lambda mutant: mutant.mutator):
        while group := list(itertools.islice(of_one_model, _group_size(mutator))):
            yield group


def _open(group: Sequence[Mutant]) -> dict[Mutant, Model]:
    """Opens mutants as models that are fed and read as their original is. One that equals it is left out."""
    files = {mutant: file for mutant in group if (file := mutant.mutator.mutant(mutant.mutation))}
    original = group[0].model
    runtimes = open_runtimes(list(files.values()), original.runtime.setup.on_gpu, ignore)
    return {mutant: original.running(original.file, runtime) for mutant, runtime in zip(files, runtimes, strict=True)}


def _disagreements(
    task: Task, original: Model, mutants: Sequence[Model], batches: Iterable[tuple[Array, Extras]]
) -> Array:
    """Tells, as `(inputs, mutants)`, where each mutant disagrees with the original."""
    parts = [np.zeros((0, len(mutants)), bool)]
    for inputs, extras in batches:
        scores = original.scores(inputs, extras)
        # Where the original's own output is not finite, there is no right answer for a mutant to miss.
        sound = ~task.judge(np.stack([scores, scores], axis=1)).found
        found = np.zeros((len(inputs), len(mutants)), bool)
        for index, mutant in enumerate(mutants):
            found[:, index] = sound & task.judge(np.stack([scores, mutant.scores(inputs, extras)], axis=1)).found
        parts.append(found)
    return np.concatenate(parts)
