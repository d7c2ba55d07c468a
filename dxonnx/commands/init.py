"""`dxonnx.init`: a commented config, filled in from the models and the seeds."""

import json
import math
from collections.abc import Iterator
from typing import Any

import yaml

from dxonnx.commands.arguments import Location, Tokenizers, command_config, grants_libraries, several
from dxonnx.config import ConfigSource
from dxonnx.constraints import entry_of
from dxonnx.events import EventLog, Listener
from dxonnx.inputs.reading import SeedSource
from dxonnx.inputs.types import input_type
from dxonnx.model_files.libraries import Libraries
from dxonnx.outputs import Claim
from dxonnx.search.setup.context import build_constraints
from dxonnx.session import Models, Session, Sources
from dxonnx.text import plain


@grants_libraries
def init(
    models: Models,
    seeds: SeedSource,
    *,
    labels: Any = None,
    config: ConfigSource = None,
    tokenizer: Tokenizers = None,
    limit: int | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> str:
    """Gives the YAML of a config that says all that `fuzz` would assume, and writes it to any `out`."""
    with Claim(files=[out], overwrite=overwrite, inputs=[*(several(models) or ()), seeds]) as claim:
        events = EventLog(on_event)
        settings = command_config(config, on_event, tokenizer=tokenizer)
        text = (
            "\n".join(_config_lines(Session.open(Sources(models, seeds, labels, limit), settings, events), events))
            + "\n"
        )
        if out is not None:
            claim.write(out, text.encode())
    return text


def _inline_yaml(value: Any) -> str:
    return yaml.safe_dump(value, default_flow_style=True, sort_keys=False, width=math.inf, allow_unicode=True).strip()


def _config_lines(loaded: Session, events: EventLog) -> Iterator[str]:
    config = loaded.config
    form = loaded.seeds.form
    inputs = input_type(form)
    yield "# Made by `dxonnx init`. Check it, then pass it to `dxonnx fuzz` with --config."
    yield "version: 1"
    yield f"\n# Seeds are read as {form.kind}s of shape {list(form.shape)}. Bounds are measured on those."
    reading = config.input.model_dump(mode="json", exclude_defaults=True) | inputs.inferred_settings(config.input)
    yield f"input: {_inline_yaml(reading)}"
    yield "\n# Each model is fed (x / divide - mean) / std.\nmodels:"
    for model in loaded.model_set.models:
        why = [note for note in events.notes if note.startswith(f"{model.name} is fed")]
        yield from (f"  # {plain(note)}{' Check it against its documentation.' * model.guessed}" for note in why)
        yield f"  {json.dumps(model.name)}: {_inline_yaml(model.settings.model_dump(mode='json', exclude_none=True))}"
    yield "\n# What counts as a disagreement."
    yield f"oracle: {_inline_yaml(config.oracle.model_dump(mode='json', exclude_none=True))}"
    yield "\n# Each constraint is one allowed way to change a seed, and is searched on its own.\nconstraints:"
    if not config.constraints and (starters := inputs.starter_constraints(_inline_yaml)):
        yield from (f"  {line}" for line in starters)
    else:
        yield from (
            f"  - {_inline_yaml(entry_of(each))[1:-1]}" for each in build_constraints(loaded, events).constraints
        )
    for name, example in (
        ("search", "{steps: 600, max_time: 300}"),
        ("coverage", "{criteria: [tknc]}"),
        ("gates", "{max_seed_rate: 0.02}"),
    ):
        given = getattr(config, name).model_dump(mode="json", exclude_defaults=True)
        yield f"\n{name}: {_inline_yaml(given)}" if given else f"\n# {name}: {example}"
