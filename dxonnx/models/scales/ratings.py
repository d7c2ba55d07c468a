"""Picks among input scales by how well the answers at each fit the labels, or the other models' answers."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from dxonnx.inputs.form import Array

LEAST_LIKENESS = 0.5
"""A model works at a scale if it gives this share of its original's answers there, or of its own, beyond chance."""
_CLOSE = 0.05
"""Two conventions whose ratings are within this do equally well."""
_MOST_SLACK = 0.25
"""Few seeds widen that, but never so far that a wrong scale would pass."""


def _entropy(predicted: Array, classes: int) -> float:
    """Gives the entropy of the predicted classes, as a share of the most that there can be."""
    shares = np.bincount(predicted) / len(predicted)
    return -sum(p * math.log(p) for p in shares if p) / math.log(max(min(classes, len(predicted)), 2))


def cohens_kappa(first: Array, second: Array, classes: int) -> float:
    chance = np.bincount(first, minlength=classes) @ np.bincount(second, minlength=classes) / len(first) ** 2
    return 0.0 if chance > 1 - 1e-9 else float(((first == second).mean() - chance) / (1 - chance))


def _weighted_kappa(predicted: Array, others: Sequence[Array], classes: int) -> float:
    """Gives the agreement beyond chance, times the spread of the classes: models fed wrongly agree on one class."""
    spread = _entropy(predicted, classes)
    return float(np.mean([cohens_kappa(predicted, o, classes) * min(spread, _entropy(o, classes)) for o in others]))


def slack_for(seeds: int) -> float:
    """Gives how far another scale has to be ahead of the default, on so many seeds."""
    return max(_CLOSE, min(2 / seeds, _MOST_SLACK))


def pick(scores: Mapping[str, float], seeds: int) -> str:
    """Names the best, unless the default is nearly as good."""
    best = max(scores, key=lambda name: scores[name])
    default = next(iter(scores))
    return default if scores[default] >= scores[best] - slack_for(seeds) else best


def as_good_as(picked: str, ratings: Mapping[str, float], seeds: int) -> list[str]:
    """Names the scales whose ratings are below that of `picked` by no more than chance explains."""
    slack = max(_CLOSE, min(seeds**-0.5, _MOST_SLACK))
    return [name for name, rating in ratings.items() if rating >= ratings[picked] - slack]


def pick_together(rated: Sequence[Mapping[str, float]], seeds: int) -> list[str]:
    """Picks for each model. Those that could swap picks share one, so that chance doesn't feed copies differently."""
    picks = [pick(own, seeds) for own in rated]
    suits = [as_good_as(picked, ratings, seeds) for ratings, picked in zip(rated, picks, strict=True)]

    def shared(index: int) -> str:
        peers = [i for i in range(len(rated)) if picks[i] in suits[index] and picks[index] in suits[i]]
        names = [name for name in rated[index] if any(picks[i] == name for i in peers)]
        return pick({name: float(np.mean([rated[i].get(name, -math.inf) for i in peers])) for name in names}, seeds)

    return [shared(index) for index in range(len(rated))]


def best_by_agreement(answers: Sequence[Mapping[str, Array]], classes: int) -> list[str]:
    """Picks for each model the scale at which it agrees best with the others."""

    def ratings(index: int, chosen: Sequence[str]) -> dict[str, float]:
        others = [answers[other][name] for other, name in enumerate(chosen) if other != index]
        return {name: _weighted_kappa(predicted, others, classes) for name, predicted in answers[index].items()}

    def climb(start: str) -> list[str]:
        chosen = [start if start in own else next(iter(own)) for own in answers]
        for index in [*range(len(answers))] * 2:
            rated = ratings(index, chosen)
            chosen[index] = max(rated, key=lambda name: rated[name])
        return chosen

    def rating(chosen: Sequence[str]) -> float:
        return float(np.mean([ratings(index, chosen)[name] for index, name in enumerate(chosen)]))

    count = len(next(iter(answers[0].values())))
    defaults = [next(iter(own)) for own in answers]
    chosen = max((climb(name) for name in dict.fromkeys(name for own in answers for name in own)), key=rating)
    if pick({"default": rating(defaults), "best": rating(chosen)}, count) == "default" and len(answers) == 2:
        return defaults
    for index in range(len(answers)):
        chosen[index] = pick(ratings(index, chosen), count)
    return chosen
