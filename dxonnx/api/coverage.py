"""`dxonnx.coverage`: the coverage of a test set, with no search."""

from collections.abc import Sequence
from typing import Any

from dxonnx.api.arguments import (
    DeviceName,
    Location,
    Tokenizers,
    grants_libraries,
    optional_path,
    several,
    with_options,
    with_tokenizers,
)
from dxonnx.api.run import as_run
from dxonnx.config import ConfigSource, load_config
from dxonnx.events import Listener
from dxonnx.inputs.reading import SeedSource
from dxonnx.model_files.libraries import Libraries
from dxonnx.pipeline.coverage import Coverage, CoverageRequest, SelectedSeed, Uncovered, measure_test_set
from dxonnx.pipeline.event_log import EventLog
from dxonnx.pipeline.loading import Models
from dxonnx.pipeline.request import Sources

__all__ = ["Coverage", "SelectedSeed", "Uncovered", "coverage"]


@grants_libraries
def coverage(
    models: Models,
    seeds: SeedSource,
    *,
    labels: Any = None,
    config: ConfigSource = None,
    tokenizer: Tokenizers = None,
    limit: int | None = None,
    criteria: str | Sequence[str] | None = None,
    neuron_threshold: float | None = None,
    profile: Location | None = None,
    save_profile: Location | None = None,
    overwrite: bool = False,
    select: bool = False,
    min_coverage: float | None = None,
    batch_size: int | None = None,
    device: DeviceName = "auto",
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> Coverage:
    """Measures `nc` and the named criteria. `seeds` may be a run, whose saved seeds and findings are measured."""
    settings = with_options(
        with_tokenizers(load_config(config, on_event), tokenizer),
        search={"batch_size": batch_size},
        coverage={"criteria": several(criteria), "neuron_threshold": neuron_threshold, "profile": profile},
        gates={"min_coverage": min_coverage},
    )
    request = CoverageRequest(
        sources=Sources(models=models, seeds=seeds, labels=labels, limit=limit),
        run=as_run(seeds),
        config=settings,
        save_profile=optional_path(save_profile),
        overwrite=overwrite,
        select=select,
        device=device,
    )
    return measure_test_set(request, EventLog(on_event))
