"""What a search is asked to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dxonnx.config import Config
from dxonnx.events import Listener
from dxonnx.inputs.reading import SeedSource
from dxonnx.runs.records import RunInfo
from dxonnx.session import Models, Workload, load
from dxonnx.tasks.base import Task


@dataclass(frozen=True, kw_only=True)
class Sources:
    """The models and the seeds, as the user named them."""

    models: Models
    seeds: SeedSource
    labels: Any = None
    limit: int | None = None
    """How many of the seeds to read."""

    def load(
        self,
        config: Config,
        on_event: Listener,
        cuda: bool = False,
        baseline: Task | None = None,
        stored: RunInfo | None = None,
    ) -> Workload:
        """`stored` is a run that this one resumes, or has as its baseline."""
        fingerprint = stored.seeds.fingerprint if stored else None
        return load(
            self.models, self.seeds, config, on_event, self.labels, cuda, baseline, fingerprint, limit=self.limit
        )


@dataclass(frozen=True, kw_only=True)
class FuzzRequest:
    sources: Sources
    config: Config
    """With the flags laid over it, and nothing inferred yet."""
    device: str
    resume: bool
    shard: tuple[int, int] | None
    """Which shard this is, from 1, and how many there are."""
    ray: str | None
    """A cluster's address, or `local`."""
    jobs: int | None
    """How many workers search on this machine. None leaves it to dxonnx."""
    junit: Path | None
    flags: list[list[str]] | None = None
    """For `RunInfo.flags`."""
