"""What a page says of its own making, so that one that is passed on can be traced to its files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from dxonnx.inputs.seeds import Seeds
from dxonnx.models.model import Model
from dxonnx.runs.header import ResultHeader
from dxonnx.runs.model_records import describe_model, now, versions_behind
from dxonnx.runs.records import ModelRecord, RunInfo
from dxonnx.text import counted

_HASH_DIGITS = 12


@dataclass(frozen=True)
class Provenance:
    """When a result was made, and from which models, inputs and libraries."""

    created: str = field(default_factory=now)
    models: Sequence[ModelRecord] = ()
    notes: Sequence[str] = ()
    """Sentences on the inputs, and on all that was assumed."""
    versions: Mapping[str, str] = field(default_factory=lambda: versions_behind(()))

    @classmethod
    def of_models(cls, models: Sequence[Model], *notes: str) -> Self:
        """Describes a result that these models have just given."""
        return cls(now(), list(map(describe_model, models)), notes, versions_behind(models))

    @classmethod
    def of_header(cls, result: ResultHeader, notes: Sequence[str]) -> Self:
        """Describes a result that has recorded its own making."""
        seeds = _seed_sentence(result.seeds, result.available_seeds, result.source)
        return cls(result.created, result.models, [seeds, *notes], result.versions)

    @classmethod
    def of_run(cls, info: RunInfo, notes: Sequence[str]) -> Self:
        """Describes a search."""
        seeds = _seed_sentence(info.seeds.count, info.seeds.available, info.seeds.source)
        fingerprint = f"Their fingerprint is {info.seeds.fingerprint[:_HASH_DIGITS]}."
        rng_seed = f"The random numbers start at --rng-seed {info.section('search').get('rng_seed', 0)}."
        return cls(info.created, info.models, [f"{seeds} {fingerprint} {rng_seed}", *notes], info.versions)


def seed_sentence(seeds: Seeds) -> str:
    """Says how many seeds there are, and where they are from."""
    return _seed_sentence(len(seeds), seeds.available, seeds.source)


def _seed_sentence(count: int, available: int | None, source: str) -> str:
    left_out = f", of {available:,}," if available and available > count else ""
    return f"Read {counted(count, 'seed')}{left_out} from {source}."
