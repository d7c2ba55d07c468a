"""For each task, two wide linear models that agree on the seeds, and that only a well aimed change sets apart."""

import numpy as np

from tests import builders

FEATURES = 200
SEEDS = builders.rows(24, FEATURES) / 100
NOISE = {"noise": {"linf": 0.2}}


def linear(bias, rng_seed):
    """Within `NOISE`, a random change moves an output by about 0.2, and the best one by over 2."""
    weights = np.random.default_rng(rng_seed).normal(size=(FEATURES, len(bias))) / np.sqrt(FEATURES)
    return builders.dense((weights, bias))


EXAMPLES = {
    "classification": lambda: ([linear([1.5, 0, 0], n) for n in (1, 2)], {"classification": {}}),
    "regression": lambda: ([linear([5], n) for n in (1, 2)], {"regression": {"tolerance": 1.5}}),
}


def example(task):
    """The models, and `fuzz`'s arguments. A task without an example fails here."""
    models, oracle = EXAMPLES[task]()
    return models, {"seeds": SEEDS, "config": {"oracle": oracle}, "constraints": NOISE}
