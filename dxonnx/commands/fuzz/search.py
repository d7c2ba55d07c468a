"""Judges the seeds and searches from them in this process, and adds the time that it took to the run's."""

import time
from collections.abc import Sequence

from dxonnx.commands.fuzz import run_info as describing
from dxonnx.events import Listener, ignore
from dxonnx.inputs.form import Array
from dxonnx.runs.records import Finding
from dxonnx.runs.run import RunData
from dxonnx.runs.storage import MemoryStorage
from dxonnx.runs.writer import RunWriter
from dxonnx.search.context import SearchContext
from dxonnx.search.engine import FinishedWork, Search
from dxonnx.search.setup import measurements as measuring
from dxonnx.search.setup.torch_set import TorchModelSet


def judged_search(run: RunData, writer: RunWriter, context: SearchContext, indexes: Array, events: Listener) -> Search:
    """Gives a search of what the run doesn't hold yet, which has judged its seeds and knows what the run covers."""
    search = Search(
        context, indexes, writer, FinishedWork.from_logs(writer.logs), events, run.info.timing.search_seconds
    )
    started = time.perf_counter()
    try:
        if search.tools.guide and run.findings:
            measuring.cover_findings(search.tools.guide.meter, run, context.batch_size, events)
        search.judge_seeds()
    finally:
        writer.flush()
        run.info.timing.seed_seconds += time.perf_counter() - started
    search.tools.clock.restart()
    return search


def search_here(
    run: RunData,
    writer: RunWriter,
    context: SearchContext,
    indexes: Array,
    events: Listener,
    unshrunk: Sequence[Finding] = (),
) -> None:
    """Searches what the run doesn't hold yet, and adds the time and the queries to the run's."""
    info = run.info
    search = judged_search(run, writer, context, indexes, events)
    try:
        search.run(unshrunk, run.input)
    finally:
        writer.flush()
        info.stopped = search.stopped
        info.batch_size = search.batch_size
        info.timing.search_seconds += search.tools.clock.elapsed()
        search.cost().add_to(info)


def search_in_memory(torch_set: TorchModelSet, context: SearchContext, indexes: Array) -> RunData:
    """Runs a silent search as a step of another command. Its run has findings, but no totals and no folder."""
    writer = RunWriter(MemoryStorage(), context.seeds.form)
    info = describing.describe(torch_set.session.config, torch_set, context, None)
    run = RunData(info, writer.logs, writer.storage)
    search_here(run, writer, context, indexes, ignore)
    return run
