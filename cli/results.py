"""Shows a run, for every command that ends in one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dxonnx.cli import console
from dxonnx.cli.options import free_folder

if TYPE_CHECKING:
    from dxonnx.api.run import Run

EXIT_CODES = {"passed": 0, "failed": 1, "could not tell": 2}


def show_run(run: "Run", as_json: bool) -> int:
    """Gives the exit code."""
    from dxonnx.reports import summarise, write_step_summary

    if as_json:
        console.print_json(run.info.model_dump(mode="json"))
    else:
        where = f"The findings are in {run.folder}. Open {run.storage.describe('report.html')}"
        console.show([*summarise(run, warnings=False), where])
    write_step_summary(summarise(run))
    return EXIT_CODES[run.outcome]


def search(function: Callable[..., "Run"], default_out: str, as_json: bool, **options: Any) -> int:
    from dxonnx.api.run import Interrupted
    from dxonnx.runs.lock import FolderTaken

    reuse = options["overwrite"] or options["resume"]
    out = options["out"] or free_folder(default_out, reuse)
    try:
        with console.listener() as on_event:
            run = function(on_event=on_event, **options | {"out": out})
    except FolderTaken:
        if options["out"] or reuse:
            raise
        # Another command chose the same name at the same moment.
        return search(function, default_out, as_json, **options)
    except Interrupted as interrupt:
        show_run(interrupt.run, as_json)
        raise
    return show_run(run, as_json)
