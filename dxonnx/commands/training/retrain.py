"""`dxonnx.retrain` fine-tunes an ONNX file on its data and some findings, and writes it if it keeps its accuracy."""

import hashlib
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from torch import Tensor

from dxonnx.commands.arguments import DeviceName, Location, grants_libraries
from dxonnx.commands.fuzz.run import Run, as_run
from dxonnx.commands.training.accuracy import drop_gate, sample_scores
from dxonnx.commands.training.datasets import labelled
from dxonnx.commands.training.trainer import Refresher, Samples, Schedule, fine_tune, trainable_model, with_weights
from dxonnx.config import Config, ConfigSource, load_config
from dxonnx.constraints import build_constraint
from dxonnx.errors import ConfigError, SeedError
from dxonnx.events import Caution, EventLog, Listener, Note
from dxonnx.gates.results import Outcome, outcome
from dxonnx.inputs.form import Array
from dxonnx.inputs.reading import SeedReader, SeedSource, conform, reader_of_form
from dxonnx.inputs.seeds import Seeds
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.libraries import Libraries
from dxonnx.model_files.reader import ModelSource, open_files
from dxonnx.models.model import Model
from dxonnx.outputs import Claim, remove_files
from dxonnx.reports.blocks import Block, Table, Verdict
from dxonnx.reports.provenance import Provenance, seed_sentence
from dxonnx.results import RecordResult
from dxonnx.runs.records import GateResult, Record
from dxonnx.runs.run import RunData
from dxonnx.search.setup.devices import choose_devices, limited_threads
from dxonnx.session import RunSources, Session, Sources

_HELD_OUT_SHARES = (1 / 10, 1 / 3)
_HELD_OUT_SAMPLES = 1000
"""Where there is no test set, this many training samples are held out, or as near to it as those shares allow."""
_CHANGES_KEPT = (1.0, 0.7, 0.5, 0.35, 0.25, 0.15)
"""How far the weights may go from the old to the trained ones. Most of what is learnt comes early on that way, and
most of what is forgotten comes late (Wortsman et al., Robust fine-tuning of zero-shot models)."""


class Figure(Record):
    """Accuracy, or a regressor's mean squared error, in onnxruntime."""

    samples: int
    before: float
    after: float


class Retrained(RecordResult):
    """What `dxonnx retrain --json` prints."""

    command = "retrain"

    out: str | None
    """None unless it has passed, since nothing is written then."""
    outcome: Outcome
    passed: bool
    gates: list[GateResult]
    change_kept: float
    """How far the weights went, from the old ones at 0 to the trained ones at 1."""
    metric: str
    training_samples: int
    held_out: Figure
    findings: Figure
    warnings: list[str]

    def blocks(self) -> list[Block]:
        (gate,) = self.gates
        style = ".2%" if self.metric == "accuracy" else ".4g"
        rows = [
            [name, f"{figure.samples:,}", format(figure.before, style), format(figure.after, style)]
            for name, figure in (("held-out data", self.held_out), ("the findings", self.findings))
        ]
        kept = f"The weights keep {self.change_kept:.0%} of the change that training made."
        return [
            Verdict(f"{self.outcome.capitalize()}: {gate.detail}.", gate.passed),
            Table([f"{self.metric.capitalize()} on", "Samples", "Before", "After"], rows),
            f"{kept} Wrote {self.out}." if self.out else "Nothing was written.",
        ]


@dataclass(frozen=True)
class _Blend:
    """A model with weights between the old and the trained ones, and how it does."""

    proto: onnx.ModelProto
    change_kept: float
    gate: GateResult
    held_out: Figure
    findings: Figure


@grants_libraries
@limited_threads()
def retrain(
    model: ModelSource,
    *,
    train: SeedSource,
    findings: Location | Run | SeedSource,
    out: Location,
    test: SeedSource = None,
    config: ConfigSource = None,
    epochs: int = 1,
    learning_rate: float = 2e-3,
    batch_size: int = 128,
    share: float = 0.5,
    refresh: bool = True,
    max_accuracy_drop: float = 0.0,
    rng_seed: int = 0,
    report: Location | None = None,
    junit: Location | None = None,
    overwrite: bool = False,
    device: DeviceName = "auto",
    op_libraries: Libraries = None,
    allow_code: bool = False,
    on_event: Listener | None = None,
) -> Retrained:
    """Writes the model's graph with new weights to `out`, if held-out data shows that it has kept its accuracy.

    `findings` is a run, or any labelled inputs, and makes up `share` of each batch. With `refresh`, a run's
    findings are aimed again at the changing weights, under their own constraints. Accuracy is measured on
    `test`, else on the `x_test` of a `.npz`, else on a part of `train` that is held out. It may drop by
    `max_accuracy_drop`, or a regressor's mean squared error may rise by that share.
    `report` names an HTML page to write, whatever the outcome.
    """
    inputs = [model, train, test, findings, config]
    with Claim(files=[out, report], junit=junit, overwrite=overwrite, inputs=inputs) as claim:
        is_in_range = learning_rate > 0 and 0 <= share < 1 and min(rng_seed, max_accuracy_drop) >= 0
        if min(epochs, batch_size) < 1 or not is_in_range:
            raise ConfigError("The training settings are out of range.", "Use positive ones, and a `share` below 1.")
        (file,) = open_files(model)
        events = EventLog(on_event)
        run = as_run(findings)
        session, reader = _load(file, train, run, load_config(config, on_event), events)
        gradients = choose_devices(device, events).gradients
        torch_model = trainable_model(session.model_set.models[0], session.seeds, gradients)
        data, held_out = _train_and_held_out(
            session, reader, _own_test_set(train) if test is None else test, rng_seed, events
        )
        found = _from_run(run, session, held_out, refresh, events) if run else _read_samples(reader, findings, session)
        held_out = _unseen(held_out, [data, found], events)
        start = {name: weight.detach().clone() for name, weight in torch_model.graph.weights().items()}
        fine_tune(torch_model, data, found, Schedule(epochs, learning_rate, batch_size, share, rng_seed), events)
        blend = _furthest(_blends(session, held_out, found, start, torch_model.graph.weights(), max_accuracy_drop))
        # An earlier page would vouch for a model that may now fail to be written.
        remove_files([Path(report)] if report is not None and overwrite else [])
        if blend.gate.passed:
            claim.write(out, blend.proto.SerializeToString())
        result = Retrained(
            out=str(out) if blend.gate.passed else None,
            outcome=outcome([blend.gate]),
            passed=blend.gate.passed,
            gates=[blend.gate],
            change_kept=blend.change_kept,
            metric=session.model_set.task.labels.metric,
            training_samples=len(data.rows),
            held_out=blend.held_out,
            findings=blend.findings,
            warnings=events.warnings,
        )
        if report is not None:
            result.made_from(
                Provenance.of_models(session.model_set.models, seed_sentence(session.seeds), *events.notes)
            )
            result.write_page(claim, report)
        return result.publish(claim)


def _blends(
    session: Session,
    held_out: Samples,
    findings: Samples,
    start: Mapping[str, Tensor],
    end: Mapping[str, Tensor],
    max_accuracy_drop: float,
) -> Iterator[_Blend]:
    """Yields the trained model, and then models ever nearer to the old one that still do better on the findings."""
    old = session.model_set.models[0]
    task = session.model_set.task
    before = [sample_scores(old, task, samples) for samples in (held_out, findings)]
    for kept in _CHANGES_KEPT:
        proto = with_weights(old.file, {name: start[name].lerp(end[name], kept) for name in start})
        new = _fed_like(old, proto)
        after = [sample_scores(new, task, samples) for samples in (held_out, findings)]
        on_held_out, on_findings = (
            Figure(samples=len(was), before=was.mean(), after=now.mean())
            for was, now in zip(before, after, strict=True)
        )
        gain = (on_findings.after - on_findings.before) * (1 if task.class_count else -1)
        if kept < 1 and gain <= 0:
            continue
        gate = drop_gate(task, before[0], after[0], max_accuracy_drop)
        yield _Blend(proto, kept, gate, on_held_out, on_findings)


def _furthest(blends: Iterator[_Blend]) -> _Blend:
    """Gives the first that passes, else the first that might with more samples, else the trained model."""
    best = next(blends)
    while not best.gate.passed and (blend := next(blends, None)):
        if blend.gate.passed or (best.gate.settled and not blend.gate.settled):
            best = blend
    return best


def _fed_like(old: Model, source: ModelSource) -> Model:
    """Opens the retrained graph, fed and read as the old one was."""
    (file,) = open_files(source)
    runtime = old.runtime.open_edit(replace(file, options=old.file.options))
    return old.running(replace(file, tokenizer=old.file.tokenizer), runtime)


def _load(
    file: ModelFile, train: SeedSource, run: RunData | None, config: Config, on_event: Listener
) -> tuple[Session, SeedReader]:
    """Opens the model and the training data, which are fed and read as they were in any run."""
    sources = RunSources([file], train, training=True, run=run) if run else Sources([file], train, training=True)
    session = Session.open(sources, config, on_event)
    if not (task := session.model_set.task).labels.hold_an_answer:
        problem = f"{file.name} is read as {task.name} with {task.width} outputs, and a label holds one."
        raise ConfigError(problem, "Check that the findings are of this model, or train its source.")
    return session, reader_of_form(session.reader(on_event), session.seeds.form)


def _labelled_samples(seeds: Seeds, labels: Array | None) -> Samples:
    if labels is None:
        remedy = "Put images in a folder for each class, save `y` beside `x`, or name the column as `input.label`."
        raise SeedError(f"{seeds.source} has no labels that fit the model.", remedy)
    return Samples(seeds, labels, np.flatnonzero(~np.isnan(labels)))


def _read_samples(reader: SeedReader, source: SeedSource, session: Session) -> Samples:
    seeds = conform(reader.read(source), session.seeds.form)
    return _labelled_samples(seeds, session.model_set.task.read_labels(seeds.labels, reader.on_event)[1])


def _own_test_set(train: Any) -> Any:
    if not (isinstance(train, str | Path) and zipfile.is_zipfile(train)):
        return None
    with zipfile.ZipFile(train) as archive:
        return train if {"x_train.npy", "x_test.npy"} <= {name.lower() for name in archive.namelist()} else None


def _train_and_held_out(
    session: Session, reader: SeedReader, test: SeedSource, rng_seed: int, on_event: Listener
) -> tuple[Samples, Samples]:
    data = _labelled_samples(session.seeds, session.model_set.labels)
    if test is not None:
        return data, _read_samples(reader, test, session)
    # Equal samples go to the same side.
    _, groups = np.unique(_row_digests(data.inputs, data.rows), return_inverse=True)
    distinct = int(groups.max(initial=0)) + 1
    if distinct < 2:
        raise SeedError(f"{session.seeds.source} has too few labelled samples to hold some out.", "Pass --test.")
    count = math.ceil(np.clip(_HELD_OUT_SAMPLES, *np.multiply(_HELD_OUT_SHARES, distinct)))
    held = np.random.default_rng(rng_seed).permutation(distinct)[groups] < count
    on_event(Note(f"{count:,} of the training samples are held out. The model may have seen them: --test is fairer."))
    return replace(data, rows=data.rows[~held]), replace(data, rows=data.rows[held])


def _row_digests(seeds: Seeds, rows: Array) -> list[str]:
    return [hashlib.sha1(seeds.take(row[None]).astype(np.float64).tobytes()).hexdigest() for row in rows]


def _unseen(held_out: Samples, trained_on: Sequence[Samples], on_event: Listener) -> Samples:
    """Drops the held-out samples that are trained on or repeated, which are no evidence of the accuracy."""
    seen = {digest for samples in trained_on for digest in _row_digests(samples.inputs, samples.rows)}
    distinct = dict(zip(_row_digests(held_out.inputs, held_out.rows), held_out.rows, strict=True))
    rows = np.sort([row for digest, row in distinct.items() if digest not in seen])
    if not len(rows):
        problem = f"{held_out.inputs.source} has no held-out sample: all that have a label are trained on."
        raise SeedError(problem, "Pass other data as --test.")
    if left_out := len(held_out.rows) - len(rows):
        on_event(Note(f"{left_out:,} held-out samples are left out, because they are repeated or are trained on."))
    return replace(held_out, rows=rows)


def _from_run(run: RunData, session: Session, held_out: Samples, refresh: bool, on_event: Listener) -> Samples:
    """Labels a run's findings, but for those made from held-out samples, which would flatter the result."""
    data, ties = labelled(run)
    task = session.model_set.task
    names = task.class_names
    form = session.seeds.form
    by_name = bool(names and data.class_names and set(data.class_names) == set(names))
    labels = np.array([names.index(data.text(r)) if names and by_name else x for r, x in enumerate(data.labels)], float)
    if 0 < task.class_count <= labels.max():
        raise ConfigError(f"{run.folder} has findings of more classes than the model has.", "Pass a run of this model.")
    origins = conform(run.as_seeds([run.logs.findings[name] for name in data.inputs.names], originals=True), form)
    reserved = set(_row_digests(held_out.inputs, held_out.rows))
    rows = np.flatnonzero([digest not in reserved for digest in _row_digests(origins, np.arange(len(origins)))])
    if not len(rows):
        raise SeedError("Every finding was made from a held-out sample.", "Take the seeds from the training data.")
    if ties:
        on_event(Note(f"{ties:,} findings are left out, because the vote on their label is tied."))
    if len(rows) < len(origins):
        on_event(Caution(f"{len(origins) - len(rows):,} findings are left out, because their seeds are held out."))
    refresher = _refresher(run, origins, data.inputs.names, on_event) if refresh else None
    return Samples(conform(data.inputs, form), labels, rows, refresher)


def _refresher(run: RunData, origins: Seeds, ids: Sequence[str], on_event: Listener) -> Refresher | None:
    try:
        if (run.form.high, run.form.kind) != (origins.form.high, origins.form.kind):
            raise ConfigError("the training data is on another scale than the run's seeds.")
        entries = load_config({"constraints": run.info.config.get("constraints")}).constraints
        constraints = [build_constraint(entry, run.form) for entry in entries]
    except ConfigError as error:
        on_event(Caution(f"The findings are used as they were saved, and not refreshed: {error.problem}"))
        return None
    places = [run.logs.findings[name].constraint_id for name in ids]
    return Refresher(constraints, origins, np.array([-1 if place is None else place for place in places]))
