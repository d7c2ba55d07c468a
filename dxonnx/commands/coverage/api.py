"""`dxonnx.coverage`: the coverage of a test set, with no search."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from dxonnx.commands.arguments import (
    DeviceName,
    Location,
    Tokenizers,
    grants_libraries,
    several,
    with_options,
    with_tokenizers,
)
from dxonnx.commands.coverage.steps import CoverageRecord, CoverageRequest, measure_test_set
from dxonnx.commands.fuzz.run import as_run
from dxonnx.config import ConfigSource, load_config
from dxonnx.events import EventLog, Listener
from dxonnx.gates.results import Outcome, outcome
from dxonnx.inputs.reading import SeedSource
from dxonnx.model_files.libraries import Libraries
from dxonnx.outputs import Claim, ReportLayout
from dxonnx.reports.blocks import Block, Table, Verdict, out_of
from dxonnx.results import RecordResult
from dxonnx.runs.storage import REPORT, SUMMARY
from dxonnx.session import Models, Sources
from dxonnx.text import counted, some

_LISTED_UNCOVERED = 6
_LISTED_DEAD = 4
"""As many neurons as fit a table's cell. --json has them all."""


class Coverage(CoverageRecord, RecordResult):
    """What `dxonnx coverage --json` prints."""

    command = "coverage"
    layout = ReportLayout("coverage.json", "uncovered", [REPORT, SUMMARY])
    how_to_gate = "Pass `min_coverage`."

    outcome: Outcome
    passed: bool

    def blocks(self) -> list[Block]:
        measured = f"Measured on {counted(self.seeds, 'seed')}."
        if any(entry.criterion == "nc" for entry in self.coverage):
            measured += " A neuron is one channel of a layer, as in DeepXplore."
        verdicts = [Verdict(f"{outcome([gate]).capitalize()}: {gate.detail}.", gate.passed) for gate in self.gates]
        blocks: list[Block] = [*verdicts, measured if verdicts else Verdict(measured), *_tables(self)]
        if self.selected is not None:
            blocks += [f"These {len(self.selected):,} cover as much:", *(f"  {each.seed}" for each in self.selected)]
        return blocks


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
    out: Location | None = None,
    overwrite: bool = False,
    junit: Location | None = None,
    select: bool = False,
    min_coverage: float | None = None,
    batch_size: int | None = None,
    device: DeviceName = "auto",
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> Coverage:
    """Measures `nc` and the named criteria. `seeds` may be a run, whose saved seeds and findings are measured.

    With `out`, that folder gets `coverage.json`, `report.html` and `summary.md`.
    """
    inputs = [seeds, profile, config, *(several(models) or ())]
    with Claim(out, Coverage.layout, files=[save_profile], junit=junit, overwrite=overwrite, inputs=inputs) as claim:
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
            save_profile=None if save_profile is None else partial(claim.write, save_profile),
            select=select,
            device=device,
        )
        claim.protect([settings.coverage.profile])
        record = measure_test_set(request, EventLog(on_event))
        verdict = outcome(record.gates)
        return Coverage(**dict(record), outcome=verdict, passed=verdict == "passed").publish(claim)


def _tables(result: Coverage) -> Iterator[Table]:
    for model in dict.fromkeys(entry.model for entry in result.coverage):
        entries = [entry for entry in result.coverage if entry.model == model]
        cells = [{x.layer: out_of(x.covered, x.total) for x in entry.layers} for entry in entries]
        never = {each.layer: each for each in result.uncovered if each.model == model}
        rows = [
            [
                layer,
                *(own.get(layer, "") for own in cells),
                *(
                    (some(never[layer].neurons, _LISTED_UNCOVERED), some(never[layer].dead, _LISTED_DEAD))
                    if layer in never
                    else ("", "")
                ),
            ]
            for layer in dict.fromkeys(name for own in cells for name in own)
        ]
        rows.append(["all", *(out_of(entry.covered, entry.total) for entry in entries), "", ""])
        header = [model, *(entry.criterion for entry in entries)]
        header += ["Never covered", "Dead"] if entries[0].criterion == "nc" else []
        yield Table(header, [row[: len(header)] for row in rows])
