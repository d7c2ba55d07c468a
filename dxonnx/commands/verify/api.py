"""`dxonnx.verify`: does a VNN-LIB property hold?"""

import math
import time
from pathlib import Path
from typing import Any

from dxonnx.commands.arguments import Location
from dxonnx.commands.verify.report import RESULT_FILE, Verification
from dxonnx.commands.verify.vnnlib import read_specification
from dxonnx.errors import ConfigError
from dxonnx.events import EventLog, Listener
from dxonnx.gates.results import outcome
from dxonnx.model_files.reader import ModelSource, open_file
from dxonnx.outputs import Claim
from dxonnx.reports.provenance import Provenance
from dxonnx.runs.records import GateResult, ModelRecord
from dxonnx.runtimes import open_runtimes


def verify(
    model: ModelSource,
    property: Location,
    *,
    max_time: float = 300.0,
    out: Location | None = None,
    overwrite: bool = False,
    junit: Location | None = None,
    on_event: Listener | None = None,
) -> Verification:
    """Decides whether any input makes `model` do what the VNN-LIB file `property` says must not happen.

    The `result` is `unsat` if none does, `sat` with an `input` that the model's runtime has confirmed, or `unknown`,
    as after `max_time` seconds. With `out`, that folder gets `verify.json`, `report.html`, `summary.md` and
    `result.txt`.
    """
    started = time.perf_counter()
    with Claim(out, Verification.layout, junit=junit, overwrite=overwrite, inputs=[model, property]) as claim:
        if not max_time > 0:
            raise ConfigError(f"The time limit is {max_time}.", "Give a positive number of seconds.")
        path = Path(property)
        specification = read_specification(path)
        events = EventLog(on_event)
        file = open_file(model)
        if file.original:
            raise ConfigError(f"{file.name} is no ONNX model.", "Export it with `dxonnx convert`, and name that file.")
        (runtime,) = open_runtimes([file], False, events)
        # Only now is torch imported, so that a mistyped name is answered at once.
        from dxonnx.commands.verify.steps import decide_property
        from dxonnx.commands.verify.subject import FlatModel, case_met
        from dxonnx.proofs.base import Candidate, Deadline, Proved
        from dxonnx.proofs.errors import OUT_OF_TIME

        subject = FlatModel(file, runtime, specification, path.name)
        found = decide_property(subject, specification.queries, Deadline(started + max_time - time.perf_counter()))
        fields: dict[str, Any]
        if isinstance(found, Proved):
            fields = {"result": "unsat", "slack": found.slack}
            detail = f"No input makes {file.name} do what {path.name} forbids."
        elif isinstance(found, Candidate):
            given = subject.run(found.values)
            output = [value if math.isfinite(value) else None for value in given.tolist()]
            met = list(dict.fromkeys(map(str, case_met(specification.queries, found.values, given) or ())))
            fields = {"result": "sat", "input": found.values.tolist(), "output": output, "conditions": met}
            detail = f"An input makes {file.name} do what {path.name} forbids."
        else:
            fields = {"result": "unknown", "reason": found.reason}
            detail = f"No counterexample to {path.name} was found, but there is no proof, because {found.reason}."
            detail += " Raise --max-time." if found.reason == OUT_OF_TIME else ""
        word = fields["result"]
        gate = GateResult(
            name="property", passed=word == "unsat", settled=word != "unknown", value=None, limit=None, detail=detail
        )
        result = Verification(
            outcome=outcome([gate]),
            model=file.name,
            property=path.name,
            runtime=f"{runtime.name} {runtime.setup.version}",
            gates=[gate],
            warnings=events.warnings,
            seconds=time.perf_counter() - started,
            **fields,
        )
        setup = runtime.setup
        ran = {"runtime_version": setup.version, "provider": setup.provider, "precision": setup.precision}
        record = ModelRecord.model_validate({"name": file.name, "sha256": file.sha256, "runtime": runtime.name, **ran})
        source = f"The property is from {path}, whose SHA-256 is {specification.sha256}."
        result.made_from(Provenance(models=[record], notes=[source]))
        return result.publish(claim, lambda: {RESULT_FILE: result.competition_text()})
