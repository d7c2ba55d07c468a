"""What every attack works with."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from dxonnx.search.clock import Clock
from dxonnx.search.context import SearchContext
from dxonnx.search.guide import CoverageGuide
from dxonnx.search.predictions import SeedPredictions
from dxonnx.search.recorder import FindingRecorder
from dxonnx.search.verifier import Verifier


@dataclass
class Usage:
    """What a search has spent so far."""

    queries: int = 0
    """Inputs that were put to the models."""
    torch_seconds: float = 0.0

    @contextmanager
    def in_torch(self) -> Iterator[None]:
        """Adds the time that the block takes to `torch_seconds`."""
        started = time.perf_counter()
        yield
        self.torch_seconds += time.perf_counter() - started


@dataclass(frozen=True)
class SearchTools:
    """The parts of one search that its strategy and attacks share."""

    context: SearchContext
    predictions: SeedPredictions
    verifier: Verifier
    recorder: FindingRecorder
    guide: CoverageGuide | None
    clock: Clock
    usage: Usage
