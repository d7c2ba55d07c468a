"""`dxonnx.replay`: judges a run's findings again, each from its file and alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from dxonnx.commands.arguments import Location, grants_libraries, several
from dxonnx.commands.audit.report import Audit
from dxonnx.commands.replay.replacements import Replacements
from dxonnx.commands.replay.report import Replay
from dxonnx.commands.replay.steps import replay_run
from dxonnx.config import ConfigSource, load_config
from dxonnx.errors import ConfigError
from dxonnx.events import EventLog, Listener
from dxonnx.model_files.libraries import Libraries
from dxonnx.outputs import Claim
from dxonnx.runs.run import RunData, read_run


@grants_libraries
def replay(
    run: Location | RunData,
    models: Replacements = None,
    *,
    expect: Literal["reproduced", "fixed"] | None = None,
    allow: float = 0.0,
    findings: str | Sequence[str] | None = None,
    config: ConfigSource = None,
    out: Location | None = None,
    overwrite: bool = False,
    junit: Location | None = None,
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> Replay:
    """Judges the findings, or those with the ids `findings`, on the run's models or on replacements for them.

    Each is checked against its constraint again, and run with the recorded device and settings.
    `models` is a list, or a mapping from old names to new files. `config` may say how to feed the new ones.
    In the folder of an audit, each defect is one finding, and is counted again.
    With `out`, that folder gets `replay.json`, `report.html` and `summary.md`.
    """
    with Claim(out, Replay.layout, junit=junit, overwrite=overwrite) as claim:
        if expect not in (None, "reproduced", "fixed") or not 0 <= allow <= 1:
            raise ConfigError("`expect` is reproduced or fixed, and `allow` is a share from 0 to 1.", "Correct them.")
        events = EventLog(on_event)
        if not isinstance(run, RunData) and (Path(run) / Audit.layout.record).is_file():
            from dxonnx.commands.replay.defects import replay_audit

            given = load_config(config, events)
            result = replay_audit(Path(run), models, given, events, ids=several(findings), expect=expect, allow=allow)
            return result.publish(claim)
        opened = read_run(run)
        settings = load_config(config, events)
        result = replay_run(opened, models, settings, events, ids=several(findings), expect=expect, allow=allow)
        return result.publish(claim)
