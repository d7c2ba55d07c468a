"""What a run holds, and how its folder is read."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from dxonnx.errors import RunError
from dxonnx.inputs import saving
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras, Seeds, compact, stack
from dxonnx.inputs.sizes import runs_of_one_size
from dxonnx.runs.damage import find_damage
from dxonnx.runs.logs import Logs, parse
from dxonnx.runs.migration import migrate
from dxonnx.runs.records import FORMAT, CoverageEntry, Finding, RunInfo
from dxonnx.runs.storage import FORM, INFO, FolderStorage, RunStorage, damaged
from dxonnx.runs.stored_task import task_of
from dxonnx.runs.totals import add_up
from dxonnx.tasks.base import Task
from dxonnx.text import reason

_READ_AT_ONCE = 32
"""Few enough findings that large images take little memory."""


@dataclass(repr=False, eq=False)
class RunData:
    """A run's `run.json` as `info`, its logs, and the storage that holds its files."""

    info: RunInfo
    logs: Logs
    storage: RunStorage

    @property
    def folder(self) -> Path | None:
        """Gives the run's folder, or None for a run in memory."""
        return self.storage.folder

    @property
    def findings(self) -> list[Finding]:
        """Lists the generated findings and the seeds that the models disagree on untouched, as they were logged."""
        return list(self.logs.findings.values())

    @property
    def finding_rate(self) -> float | None:
        """Gives the share of the searched seeds that gave a finding."""
        return self.info.totals.finding_rate

    @property
    def seed_rate(self) -> float | None:
        """Gives the share of the seeds that the models disagree on untouched."""
        return self.info.totals.seed_rate

    @property
    def coverage(self) -> list[CoverageEntry]:
        """Lists the coverage of each model under each criterion."""
        return self.info.coverage

    @cached_property
    def task(self) -> Task:
        """Gives the task by which the run compared answers."""
        return task_of(self.info)

    @cached_property
    def form(self) -> InputSpec:
        """Gives the shape, the type and the range of the run's inputs."""
        try:
            return saving.form_from_json(json.loads(self.storage.read(FORM)))
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
            raise damaged(self.storage.describe(FORM), reason(error)) from error

    def _load(self, name: str) -> tuple[Array, dict[str, Array]]:
        return saving.decode(self.storage.read(name), self.form, self.storage.describe(name))

    def input(self, finding: Finding) -> Array:
        """Reads a finding's input back from its file, in the seeds' own form."""
        return self._load(finding.file)[0]

    def seed(self, finding: Finding) -> Array:
        """Reads the seed that a finding was made from."""
        return self._load(finding.seed_file)[0]

    def batches(
        self, findings: Sequence[Finding], size: int
    ) -> Iterator[tuple[Sequence[Finding], Array, Array, Extras]]:
        """Yields the findings in order, with their inputs, their seeds, and the inputs that don't change.

        A batch has at most `size` findings, all of one shape.
        """
        for start in range(0, len(findings), size):
            part = findings[start : start + size]
            inputs, extras = zip(*(self._load(finding.file) for finding in part), strict=True)
            for rows in runs_of_one_size(inputs):
                stacked = {name: np.stack([own[name] for own in extras[rows]]) for name in extras[0]}
                yield part[rows], np.stack(inputs[rows]), np.stack(list(map(self.seed, part[rows]))), stacked

    def one_a_seed(self) -> list[Finding]:
        """Gives one finding for each seed that has any."""
        return list({finding.seed_index: finding for finding in self.findings}.values())

    def as_seeds(self, findings: Sequence[Finding], originals: bool = False) -> Seeds:
        """Gives one or more findings' inputs, or with `originals` their seeds, as a set of seeds."""
        parts = []
        carried = []
        for _, inputs, seeds, extras in self.batches(findings, _READ_AT_ONCE):
            parts.append(compact(seeds if originals else inputs, self.form))
            carried.append(extras)
        joined = {name: np.concatenate([own[name] for own in carried]) for name in carried[0]}
        names = [finding.seed if originals else finding.id for finding in findings]
        return Seeds(self.form, stack(parts, self.form), names, extras=joined, source=str(self.folder))

    def save_info(self) -> None:
        """Writes `run.json`, in the newest format."""
        self.info.format = FORMAT
        self.storage.replace(INFO, self.info.model_dump_json(indent=1).encode() + b"\n")


def _read_info(storage: RunStorage) -> RunInfo:
    if not storage.has(INFO):
        raise RunError(f"{storage.folder} is not a run folder: it has no {INFO}.", "Pass the --out of a run.")
    data = storage.read(INFO)
    try:
        newer = json.loads(data)["format"] > FORMAT
    except (ValueError, TypeError, KeyError, RecursionError):
        newer = False
    if newer:
        raise RunError(f"{storage.folder} was written in a newer format than this dxonnx reads.", "Upgrade dxonnx.")
    return parse(RunInfo, data, storage.describe(INFO))


def read_run(folder: str | os.PathLike[str] | RunData) -> RunData:
    """Reads a run folder, also one whose search was cut off. A run that is open already is given back."""
    if isinstance(folder, RunData):
        return folder
    return read_stored(FolderStorage(Path(folder)))


def read_stored(storage: RunStorage) -> RunData:
    """Reads a run of any format, refuses it if it is damaged, and counts its totals from its logs."""
    info = _read_info(storage)
    logs = Logs.read(storage)
    migrate(info, logs, storage)
    if fault := find_damage(info, logs, storage):
        raise RunError(
            f"{storage.folder} is damaged: {fault}.", "Get a whole copy of the run, or run the search again."
        )
    add_up(info, logs)
    return RunData(info, logs, storage)
