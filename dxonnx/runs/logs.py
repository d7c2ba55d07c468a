"""A run's logs: findings, the seeds' answers, misses, the rounds that are over, attempts at targets, and proofs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import ValidationError

from dxonnx.errors import RunError
from dxonnx.runs.records import Attempt, Finding, Miss, MultiTargetBatch, Proof, Record, Round, SeedRecord
from dxonnx.runs.storage import ATTEMPTS, FINDINGS, MISSES, MULTI_TARGET, PROOFS, ROUNDS, SEEDS, RunStorage, damaged

Kind = TypeVar("Kind", bound=Record)


def as_lines(records: Iterable[Record]) -> bytes:
    """Encodes records as JSON Lines."""
    return "".join(f"{record.model_dump_json()}\n" for record in records).encode()


def parse(kind: type[Kind], data: bytes, where: str) -> Kind:
    """Decodes one record from JSON, and raises `RunError` if the file `where` is damaged."""
    try:
        return kind.model_validate_json(data)
    except ValidationError as error:
        fault = error.errors()[0]
        key = "".join(f"{part}: " for part in fault["loc"][:1])
        raise damaged(where, f"{key}{fault['msg']}") from None


def _read(storage: RunStorage, name: str, kind: type[Kind]) -> list[Kind]:
    """Reads a log. A last line without its end was cut off by a crash, and counts as never logged."""
    *lines, last = storage.read(name).split(b"\n") if storage.has(name) else [b""]
    where = storage.describe(name)
    records = [parse(kind, line, f"{where}, line {n},") for n, line in enumerate(lines, 1) if line.strip()]
    try:
        return [*records, parse(kind, last, where)]
    except RunError:
        return records


@dataclass
class Logs:
    """All the lines of a run's logs. A *job* is a seed's index with a constraint's."""

    findings: dict[str, Finding] = field(default_factory=dict)
    seeds: dict[int, SeedRecord] = field(default_factory=dict)
    misses: dict[tuple[int, int], Miss] = field(default_factory=dict)
    """By seed and constraint. A later line stands for an earlier one."""
    fully_searched: set[int] = field(default_factory=set)
    attempts: list[Attempt] = field(default_factory=list)
    multi_target: list[MultiTargetBatch] = field(default_factory=list)
    proofs: dict[tuple[int, int], Proof] = field(default_factory=dict)
    """By seed and constraint, as the misses are."""

    @classmethod
    def read(cls, storage: RunStorage) -> "Logs":
        """Reads every log. One that is missing is empty."""
        return cls(
            {finding.id: finding for finding in _read(storage, FINDINGS, Finding)},
            {record.index: record for record in _read(storage, SEEDS, SeedRecord)},
            {(miss.seed_index, miss.constraint_id): miss for miss in _read(storage, MISSES, Miss)},
            {seed for each in _read(storage, ROUNDS, Round) for seed in each.seeds},
            _read(storage, ATTEMPTS, Attempt),
            _read(storage, MULTI_TARGET, MultiTargetBatch),
            {(proof.seed_index, proof.constraint_id): proof for proof in _read(storage, PROOFS, Proof)},
        )

    def least_changes(self) -> dict[tuple[int, int], float]:
        """Gives the size of the smallest finding of each job that has any."""
        largest_first = sorted(self.findings.values(), key=lambda finding: -finding.size)
        return {(f.seed_index, f.constraint_id): f.size for f in largest_first if f.constraint_id is not None}

    def found_jobs(self) -> set[tuple[int, int]]:
        """Gives the jobs that have a finding."""
        return {(f.seed_index, f.constraint_id) for f in self.findings.values() if f.constraint_id is not None}

    def finished_jobs(self) -> set[tuple[int, int]]:
        """Gives the jobs that a resumed run need not take up again."""
        return self.found_jobs() | {job for job, miss in self.misses.items() if miss.finished}
