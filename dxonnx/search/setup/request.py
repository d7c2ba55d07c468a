"""Holds what a search is asked to do."""

from dataclasses import dataclass
from pathlib import Path

from dxonnx.config import Config
from dxonnx.session import Sources


@dataclass(frozen=True, kw_only=True)
class FuzzRequest:
    """Holds the arguments of one `fuzz`."""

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
