"""`dxonnx.trace`: finds mislabelled training samples, from a trusted model and one trained on them."""

from typing import Any, get_args

from dxonnx.commands.arguments import DeviceName, Location, grants_libraries, with_options
from dxonnx.commands.training.pollution import Pair, Ranking
from dxonnx.commands.training.review import Suspect, Trace, trace_files
from dxonnx.commands.training.tracing import TraceRequest, trace_labels
from dxonnx.config import ConfigSource, load_config
from dxonnx.errors import ConfigError
from dxonnx.events import EventLog, Listener
from dxonnx.inputs.reading import SeedSource
from dxonnx.model_files.libraries import Libraries
from dxonnx.model_files.reader import ModelSource
from dxonnx.outputs import Claim

_STEPS = 30
"""A short search: what counts is how easily the suspect is pushed over, not whether it can be."""

__all__ = ["Pair", "Suspect", "Trace", "trace"]


@grants_libraries
def trace(
    trusted: ModelSource,
    suspect: ModelSource,
    *,
    train: SeedSource,
    labels: Any = None,
    config: ConfigSource = None,
    ranking: Ranking = "dispute",
    probes: int = 400,
    steps: int | None = None,
    rng_seed: int | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    device: DeviceName = "auto",
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> Trace:
    """For each disputed class pair, searches from `probes` samples for inputs on which the two differ so.

    The samples behind the pairs that stand out are ranked.

    With `out`, that folder gets `suspects.csv`, `review.html` and `trace.json`.
    """
    if ranking not in get_args(Ranking) or probes < 1:
        raise ConfigError("`ranking` or `probes` is out of range.", f"The rankings: {', '.join(get_args(Ranking))}.")
    with Claim(out, Trace.layout, overwrite=overwrite, inputs=[trusted, suspect, train]) as claim:
        settings = load_config(config, on_event)
        search = {"steps": steps or settings.search.steps or _STEPS, "rng_seed": rng_seed}
        request = TraceRequest(
            trusted=trusted,
            suspect=suspect,
            train=train,
            labels=labels,
            config=with_options(settings, search=search),
            ranking=ranking,
            probes=probes,
            device=device,
        )
        result, samples = trace_labels(request, EventLog(on_event))
        return result.publish(claim, lambda: trace_files(result, samples))
