"""The criteria by name."""

from collections.abc import Callable, Iterable

from dxonnx.criteria import neurons, pairs, ranges, surprise, top
from dxonnx.criteria.base import Criterion, Subject
from dxonnx.criteria.state import LEAVES, guiding
from dxonnx.errors import ConfigError
from dxonnx.text import suggest

_ALL = (
    neurons.NeuronCoverage,
    ranges.Multisection,
    ranges.NeuronBoundary,
    ranges.StrongActivation,
    top.TopNeurons,
    top.TopPatterns,
    pairs.SignSign,
    pairs.SignValue,
    pairs.ValueSign,
    pairs.ValueValue,
    surprise.LikelihoodSurprise,
    surprise.DistanceSurprise,
)
CRITERIA: dict[str, type[Criterion]] = {criterion.name: criterion for criterion in _ALL}


def create(name: str, subject: Subject) -> Criterion:
    build: Callable[[Subject], Criterion] = CRITERIA[name]  # type: ignore[assignment]
    return build(subject)


def reported(names: Iterable[str], has_profile: bool) -> list[str]:
    """Lists the criteria of neurons to report, `nc` first. Refuses unknown ones, and those that lack a profile."""
    listed = list(dict.fromkeys(["nc", *guiding(names)]))
    for name in listed:
        if name not in CRITERIA:
            problem = f"There is no criterion {name!r}.{suggest(name, [*CRITERIA, LEAVES])}"
            raise ConfigError(problem, f"The criteria: {', '.join(CRITERIA)}, and {LEAVES} for trees.")
        if CRITERIA[name].needs and not has_profile:
            problem = f"The criterion {name} needs a profile of the models' training data."
            raise ConfigError(problem, "Pass --profile PATH: that data in any form of seeds, or a saved profile.")
    return listed
