"""`dxonnx.replay`: judges a run's findings again, each from its file and alone."""

from collections.abc import Sequence
from typing import Literal

from dxonnx.api.arguments import Location, grants_libraries, several
from dxonnx.api.run import Run, open_run
from dxonnx.config import ConfigSource
from dxonnx.errors import ConfigError
from dxonnx.events import Listener
from dxonnx.model_files.libraries import Libraries
from dxonnx.pipeline.event_log import EventLog
from dxonnx.pipeline.replacements import Replacements
from dxonnx.pipeline.replaying import Outcome, Replacement, Replay, ReplayRequest, replay_run

__all__ = ["Outcome", "Replacement", "Replay", "replay"]


@grants_libraries
def replay(
    run: Location | Run,
    models: Replacements = None,
    *,
    expect: Literal["reproduced", "fixed"] | None = None,
    allow: float = 0.0,
    findings: str | Sequence[str] | None = None,
    config: ConfigSource = None,
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> Replay:
    """Judges the findings, or those with the ids `findings`, on the run's models or on replacements for them.

    Each is checked against its constraint again, and run with the recorded device and settings.
    `models` is a list, or a mapping from old names to new files. `config` may say how to feed the new ones.
    """
    if expect not in (None, "reproduced", "fixed") or not 0 <= allow <= 1:
        raise ConfigError("`expect` is reproduced or fixed, and `allow` is a share from 0 to 1.", "Correct them.")
    request = ReplayRequest(
        run=open_run(run), models=models, ids=several(findings), config=config, expect=expect, allow=allow
    )
    return replay_run(request, EventLog(on_event))
