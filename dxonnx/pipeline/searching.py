"""Judges the seeds and searches from them in this process, and adds the time that it took to the run's."""

import time
from collections.abc import Sequence

from dxonnx.events import Listener, ignore
from dxonnx.inputs.form import Array
from dxonnx.pipeline import describing, measuring
from dxonnx.pipeline.torch_set import TorchModelSet
from dxonnx.runs.records import Finding
from dxonnx.runs.run import RunData
from dxonnx.runs.storage import MemoryStorage
from dxonnx.runs.writer import RunWriter
from dxonnx.search.context import SearchContext
from dxonnx.search.engine import Done, Search


def judge_seeds(run: RunData, search: Search) -> None:
    started = time.perf_counter()
    search.judge_seeds()
    run.info.timing.seed_seconds += time.perf_counter() - started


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
    search = Search(context, indexes, writer, Done.from_logs(writer.logs), events, info.timing.search_seconds)
    tools = search.tools
    in_runtime = sum(model.seconds for model in context.model_set.models)
    try:
        if tools.guide and run.findings:
            measuring.cover_findings(tools.guide.meter, run, context.batch_size, events)
        judge_seeds(run, search)
        in_runtime = sum(model.seconds for model in context.model_set.models)
        search.run(unshrunk, run.input)
    finally:
        writer.flush()
        info.stopped = search.stopped
        info.batch_size = search.batch_size
        info.queries += tools.usage.queries
        info.timing.search_seconds += tools.clock.elapsed()
        in_runtime = sum(model.seconds for model in context.model_set.models) - in_runtime
        info.timing.model_seconds += tools.usage.torch_seconds + in_runtime


def search_in_memory(torch_set: TorchModelSet, context: SearchContext, indexes: Array) -> RunData:
    """A silent search that is a step of another command. Its run has findings, but no totals and no folder."""
    writer = RunWriter(MemoryStorage(), context.seeds.form)
    info = describing.describe(torch_set.workload.config, torch_set, context, None)
    run = RunData(info, writer.logs, writer.storage)
    search_here(run, writer, context, indexes, ignore)
    return run
