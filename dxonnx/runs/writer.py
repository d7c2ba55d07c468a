"""Writes results as they come. A file is whole before its line is logged."""

import json
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from dxonnx.inputs import saving
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Extras
from dxonnx.runs.logs import Logs, as_lines
from dxonnx.runs.records import Attempt, Finding, Miss, MultiTargetBatch, Proof, Record, Round, SeedRecord
from dxonnx.runs.run import read_stored
from dxonnx.runs.storage import (
    ATTEMPTS,
    FINDINGS,
    FORM,
    INFO,
    MISSES,
    MULTI_TARGET,
    PROOFS,
    ROUNDS,
    SEEDS,
    UNLOGGED,
    RunStorage,
    input_files,
)

Entry = tuple[Finding, Array, Array, Extras]
"""A finding with its input, its seed, and what travels with them."""
_WAITING_BATCHES = 4
"""With more than these unwritten, the search waits, so that memory stays bounded."""
_LARGE = 2**14
"""Inputs of more values are written on a thread. For smaller ones, its turns at the GIL cost more than it saves."""


class RunWriter:
    """Saves a search's results, after any that the storage holds. `logs` is whole once `flush` has returned."""

    def __init__(self, storage: RunStorage, form: InputSpec) -> None:
        self.storage = storage
        self.form = form
        self.logs = read_stored(storage).logs if storage.has(INFO) else Logs()
        self._suffix = saving.suffix(form)
        self._saved_seeds = {finding.seed_file for finding in self.logs.findings.values()}
        self._thread = ThreadPoolExecutor(1, "dxonnx-writer")
        self._waiting: deque[tuple[Future[None], int]] = deque()
        self._failure: BaseException | None = None
        self._replaced: list[str] = []
        self._revised = False
        self._pace = 0.0
        storage.replace(FORM, json.dumps(saving.form_to_json(form)).encode())
        self._mend()

    def _mend(self) -> None:
        """Drops what a crash left: half a line, and files that no line names."""
        logs = self.logs
        for name, records in ((FINDINGS, logs.findings), (SEEDS, logs.seeds), (MISSES, logs.misses)):
            save = self.storage.replace if records else self.storage.write
            save(name, as_lines(records.values()))
        self.storage.replace(ROUNDS, as_lines([Round(seeds=sorted(logs.fully_searched))]))
        for name, lines in (
            (ATTEMPTS, logs.attempts),
            (MULTI_TARGET, logs.multi_target),
            (PROOFS, logs.proofs.values()),
        ):
            if self.storage.has(name):
                self.storage.replace(name, as_lines(lines))
        named = self._saved_seeds | {finding.file for finding in logs.findings.values()}
        unlogged = self.storage.read(UNLOGGED).splitlines() if self.storage.has(UNLOGGED) else []
        for name in set(input_files(unlogged)) - named:
            self.storage.remove(name)
        self.storage.remove(UNLOGGED)

    def _announce(self, names: Iterable[str]) -> None:
        """Notes files before they are written, so that what a crash leaves can be told from a user's files."""
        self.storage.append(UNLOGGED, "".join(f"{name}\n" for name in names).encode())

    def _submit(self, job: Callable[[], None], files: int = 0) -> None:
        """Does a `job` that writes so many `files`: at once, or for large inputs on the thread."""

        def run() -> None:
            started = time.perf_counter()
            try:
                # After one failure nothing more is written, so that the logs never run ahead of each other.
                if self._failure is None:
                    job()
            except Exception as error:
                self._failure = error
            if files:
                self._pace = (time.perf_counter() - started) / files

        while self._waiting and (self._waiting[0][0].done() or len(self._waiting) > _WAITING_BATCHES):
            self._waiting.popleft()[0].result()
        if math.prod(self.form.shape) > _LARGE:
            self._waiting.append((self._thread.submit(run), files))
        else:
            run()
        if self._failure is not None:
            raise self._failure

    def backlog(self) -> float:
        """Estimates the seconds of writing that are still to do."""
        return self._pace * sum(files for future, files in self._waiting if not future.done())

    def _log(self, name: str, records: Iterable[Record], remember: Callable[[], None]) -> None:
        """Appends `records` to the log `name`, and only then lets `remember` add them to `logs`."""

        def write() -> None:
            self.storage.append(name, as_lines(records))
            remember()

        self._submit(write)

    def add_seeds(self, records: Sequence[SeedRecord]) -> None:
        """Logs the models' answers on untouched seeds."""
        self._log(SEEDS, records, lambda: self.logs.seeds.update((record.index, record) for record in records))

    def add_misses(self, misses: Sequence[Miss]) -> None:
        """Logs searches that ended without a finding."""
        by_job = {(miss.seed_index, miss.constraint_id): miss for miss in misses}
        self._log(MISSES, misses, lambda: self.logs.misses.update(by_job))

    def add_round(self, seeds: Collection[int]) -> None:
        """Logs that these seeds have had all their tries."""
        self._log(ROUNDS, [Round(seeds=sorted(seeds))], lambda: self.logs.fully_searched.update(seeds))

    def add_proofs(self, proofs: Sequence[Proof]) -> None:
        """Logs what `--prove` has made of some seeds."""
        by_job = {(proof.seed_index, proof.constraint_id): proof for proof in proofs}
        if proofs:
            self._log(PROOFS, proofs, lambda: self.logs.proofs.update(by_job))

    def add_attempts(self, attempts: Sequence[Attempt]) -> None:
        """Logs searches for single uncovered cells."""
        if attempts:
            self._log(ATTEMPTS, attempts, lambda: self.logs.attempts.extend(attempts))

    def add_multi_target(self, batch: MultiTargetBatch) -> None:
        """Logs a batch that was aimed at many uncovered cells."""
        self._log(MULTI_TARGET, [batch], lambda: self.logs.multi_target.append(batch))

    def _encode(self, value: Array, extras: Extras) -> bytes:
        return saving.encode(value, self.form, extras)

    def add(self, entries: Sequence[Entry]) -> None:
        """Saves new findings, each with its input and its seed."""
        files = [(f, partial(self._encode, x, own), partial(self._encode, seed, own)) for f, x, seed, own in entries]
        self._submit(partial(self._write, files), len(files))

    def add_files(self, encoded: Sequence[tuple[Finding, bytes, bytes]]) -> None:
        """Saves new findings whose inputs and seeds are encoded already."""
        files = [(finding, partial(bytes, data), partial(bytes, seed)) for finding, data, seed in encoded]
        self._submit(partial(self._write, files), len(files))

    def adopt(self, storage: RunStorage, logs: Logs) -> None:
        """Takes over the results of a shard or a worker. Misses come last, since they close a job."""
        self.add_seeds([record for index, record in logs.seeds.items() if index not in self.logs.seeds])
        files = [
            (finding.model_copy(), partial(storage.read, finding.file), partial(storage.read, finding.seed_file))
            for finding in logs.findings.values()
        ]
        self._submit(partial(self._write, files), len(files))
        self.add_misses(list(logs.misses.values()))
        self.add_round(logs.fully_searched)
        self.add_attempts(logs.attempts)
        self.add_proofs(list(logs.proofs.values()))

    def _write(self, files: Sequence[tuple[Finding, Callable[[], bytes], Callable[[], bytes]]]) -> None:
        """Writes the files of the findings that aren't logged yet, and then logs them."""
        files = [each for each in files if each[0].id not in self.logs.findings]
        for finding, _, _ in files:
            finding.file = f"findings/{finding.id}{self._suffix}"
            finding.seed_file = f"seeds/{finding.seed_index:06d}{self._suffix}"
        self._announce(name for finding, _, _ in files for name in (finding.file, finding.seed_file))
        for finding, data, seed_data in files:
            if finding.seed_file not in self._saved_seeds:
                self.storage.write(finding.seed_file, seed_data())
                self._saved_seeds.add(finding.seed_file)
            self.storage.write(finding.file, data())
        self.storage.append(FINDINGS, as_lines(finding for finding, _, _ in files))
        self.logs.findings.update((finding.id, finding) for finding, _, _ in files)

    def revise(self, finding: Finding, value: Array | None, extras: Extras) -> None:
        """Replaces a finding's record and, unless `value` is None, its input.

        The input goes into a new file. The old one holds until `flush` has replaced the log.
        """
        data = None if value is None else partial(self._encode, value, extras)
        self._submit(partial(self._replace, finding, data), value is not None)

    def revise_file(self, finding: Finding, data: bytes | None) -> None:
        """Does what `revise` does, for an input that is encoded already."""
        self._submit(partial(self._replace, finding, None if data is None else partial(bytes, data)), data is not None)

    def _replace(self, finding: Finding, data: Callable[[], bytes] | None) -> None:
        old = self.logs.findings[finding.id]
        stage = "shrunk" if finding.shrunk else "deepest"
        name = old.file if data is None else f"findings/{finding.id}-{stage}{self._suffix}"
        if data is not None:
            if name == old.file or name in self._replaced:
                name = f"findings/{finding.id}-{stage}-{len(self._replaced)}{self._suffix}"
            self._announce([old.file, name])
            self.storage.write(name, data())
        self._revised = True
        self.logs.findings[finding.id] = finding.model_copy(update={"file": name, "seed_file": old.seed_file})
        if name != old.file:
            self._replaced.append(old.file)

    def flush(self, in_order: bool = False) -> None:
        """Finishes all writing. `in_order` sorts the findings, which several workers hand in by chance."""
        self._thread.shutdown()
        self._thread = ThreadPoolExecutor(1, "dxonnx-writer")
        if self._failure is not None:
            raise self._failure
        if in_order:
            self.logs.findings = dict(sorted(self.logs.findings.items()))
        if self._revised or in_order:
            self.storage.replace(FINDINGS, as_lines(self.logs.findings.values()))
        for name in self._replaced:
            self.storage.remove(name)
        self.storage.remove(UNLOGGED)
        self._revised = False
        self._replaced = []
