"""The `dxonnx` command: finds the subcommand, and turns every ending into its exit code."""

import gc
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress

import click

from dxonnx.cli.console import plain_lines
from dxonnx.cli.help_layout import COMMANDS as COMMANDS
from dxonnx.cli.help_layout import Commands
from dxonnx.errors import ConfigError, DxonnxError
from dxonnx.memory import is_out_of_memory
from dxonnx.outputs import Claim
from dxonnx.search.allocator import claim_process
from dxonnx.version import __version__

BAD_INPUT = 2
BUG = 3
INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Start with `dxonnx demo`. `dxonnx COMMAND --help` gives a command's options, and examples.",
)
@click.version_option(__version__, prog_name="dxonnx")
def dxonnx() -> None:
    """Find inputs on which ONNX models go wrong, with no labels and no source code.

    You give it models, and some inputs of your own, the seeds. A finding is an input on which the models disagree.
    A gate is a limit that you set on a result, such as --max-rate.

    Exit codes: 0 passed, 1 a gate failed, 2 could not tell or bad input, 3 a bug in dxonnx, 130 interrupted.
    """


def run(arguments: Sequence[str] | None = None) -> int:
    """Runs one command line, and returns its exit code."""
    try:
        return int(dxonnx.main(arguments, prog_name="dxonnx", standalone_mode=False) or 0)
    except SystemExit as ending:
        # click and rich exit for shell completion, and with 1 at a closed pipe. Any other exit must not read as a pass.
        if "_DXONNX_COMPLETE" in os.environ or ending.code == 1:
            return int(ending.code or 0)
        problem = f"code that dxonnx ran called sys.exit({plain_lines(repr(ending.code))}) before there was a result."
        print(f"error: {problem}\nTake that call out of the model's code, or `input.preprocess`.", file=sys.stderr)
        return BAD_INPUT
    except click.ClickException as error:
        error.show()
        _report_usage_error(sys.argv[1:] if arguments is None else arguments, error.format_message())
        return BAD_INPUT
    except DxonnxError as error:
        print(f"error: {plain_lines(error)}", file=sys.stderr)
        return BAD_INPUT
    except (click.Abort, KeyboardInterrupt):
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        if is_out_of_memory(error):
            print("error: memory ran out.\nPass --limit or a smaller --batch-size, or add memory.", file=sys.stderr)
            return BAD_INPUT
        traceback.print_exc()
        print("error: this is a bug in dxonnx. Please report it with the lines above.", file=sys.stderr)
        return BUG


def _report_usage_error(arguments: Sequence[str], message: str) -> None:
    """Writes a usage error to any --junit, which may hold an earlier pass that the command never got to remove."""
    lenient = click.Command("dxonnx", params=[click.Option(["--junit"])])
    context = lenient.make_context("dxonnx", list(arguments), ignore_unknown_options=True, resilient_parsing=True)
    with suppress(DxonnxError), Claim(junit=context.params.get("junit")):
        raise ConfigError(message)


def main() -> None:
    """Runs the process's command line, and exits with its code."""
    # CI systems and Docker stop a job with SIGTERM, which should keep as much as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Importing torch makes a million objects and no garbage. The collector would go through them again and again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    claim_process()
    code = run()
    gc.freeze()
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(code)
