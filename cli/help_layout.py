"""Lays out `--help`: the commands by purpose, a long list of options by topic, and examples at the end."""

import importlib
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Any

import click

import dxonnx

Decorator = Callable[[Any], Any]

COMMANDS = tuple(name for name in vars(dxonnx)["__all__"] if Path(__file__).with_name(f"{name}.py").is_file())
"""The public functions that have a module of their name here. Each module has a `command`."""


class Purpose(StrEnum):
    """The heading under which `--help` lists a command."""

    START = "Get started"
    COPIES = "Check a converted or quantized copy"
    SEARCH = "Find inputs on which models go wrong"
    RUNS = "Work with a finished run"
    MEASURE = "Measure coverage and searches"
    IMPROVE = "Improve a model"


class Topic(StrEnum):
    """The headings of a command's options, in the order of `--help`. The first has the few that most people need."""

    MAIN = "Options"
    GATES = "Gates"
    AIM = "What to search for"
    METHOD = "How to search"
    PROOFS = "Proofs"
    TRAINING = "How to train"
    INPUT = "Reading the models and seeds"
    OUTPUT = "Output"
    PAPERS = "The settings of DeepXplore and DLFuzz"
    COVERAGE = "Coverage"
    HARDWARE = "How it runs"


VERBOSE = "dxonnx.verbose"
"""The key in click's `meta` that holds --verbose, which is no argument of the library."""


def topic(heading: str, *options: Decorator) -> Decorator:
    """Adds the options to a command, and lists them under `heading`, whichever they had before."""

    def apply(function: Any) -> Any:
        for option in reversed(options):
            before = len(getattr(function, "__click_params__", ()))
            function = option(function)
            for parameter in function.__click_params__[before:]:
                parameter.heading = heading
        return function

    return apply


class Command(click.Command):
    """A subcommand. Its `epilog` holds its examples: each is a comment, and then a command line."""

    def __init__(self, name: str, *, purpose: Purpose, **settings: Any) -> None:
        super().__init__(name, **settings)
        self.purpose = purpose
        self._verbose = click.Option(
            ["-v", "--verbose"],
            is_flag=True,
            expose_value=False,
            callback=lambda ctx, _, value: ctx.meta.update({VERBOSE: value}),
            help="Print every note and every table.",
        )

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*self.params, self._verbose, *filter(None, [self.get_help_option(ctx)])]

    def get_help_option_names(self, ctx: click.Context) -> list[str]:
        # click would take them from the first context that it meets, which may lack the group's settings.
        return ["-h", "--help"]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        topics: dict[str, list[tuple[str, str]]] = {heading: [] for heading in Topic}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                heading = getattr(parameter, "heading", Topic.MAIN) if parameter in self.params else Topic.OUTPUT
                topics.setdefault(heading, []).append(row)
        for heading, rows in topics.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        # A command line is never wrapped, so that it can be copied.
        with formatter.section("Examples"):
            for line in (self.epilog or "").strip().splitlines():
                formatter.write(f"  {line}\n")


def subcommand(purpose: Purpose, summary: str, examples: str) -> Callable[[Callable[..., Any]], Command]:
    """Makes a function the command of its module's name. `summary` is its line in `dxonnx --help`."""

    def make(function: Callable[..., Any]) -> Command:
        name = function.__module__.rpartition(".")[2]
        return click.command(name, cls=Command, purpose=purpose, short_help=summary, epilog=examples)(function)

    return make


class Commands(click.Group):
    """The `dxonnx` command, which imports a subcommand only when it is named."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for purpose, names in commands_by_purpose().items():
            with formatter.section(purpose):
                formatter.write_dl([(name.ljust(width), _load(name).short_help or "") for name in names])


def commands_by_purpose() -> dict[Purpose, list[str]]:
    """Gives the commands' names under each heading."""
    return {purpose: [name for name in COMMANDS if _load(name).purpose == purpose] for purpose in Purpose}


def _load(name: str) -> Command:
    command: Command = importlib.import_module(f"dxonnx.cli.{name}").command
    return command
