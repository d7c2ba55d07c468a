"""Lays out `--help`: the commands by job, a long list of options by topic, and examples at the end."""

import importlib
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]

JOBS = {
    "Get started": ("demo", "inspect", "init"),
    "Check a converted or quantized copy": ("diff", "repair", "convert"),
    "Find inputs on which models go wrong": ("fuzz", "sweep"),
    "Work with a finished run": ("replay", "report", "merge"),
    "Measure coverage and searches": ("coverage", "compare"),
    "Improve a model": ("augment", "retrain", "trace"),
}
COMMANDS = tuple(name for names in JOBS.values() for name in names)
"""Each is the `command` of the module of its name."""


def topic(heading: str, *options: Decorator) -> Decorator:
    """Adds the options to a command, and lists them under a heading of their own."""

    def apply(function: Any) -> Any:
        for option in reversed(options):
            before = len(getattr(function, "__click_params__", ()))
            function = option(function)
            for parameter in function.__click_params__[before:]:
                parameter.heading = heading
        return function

    return apply


class Command(click.Command):
    """Its `epilog` holds its examples: each is a comment, and then a command line. `topic` sorts its options."""

    def get_help_option_names(self, ctx: click.Context) -> list[str]:
        # click would take them from the first context that it meets, which may lack the group's settings.
        return ["-h", "--help"]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        topics: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                topics.setdefault(getattr(parameter, "heading", "Options"), []).append(row)
        for heading, rows in topics.items():
            with formatter.section(heading):
                formatter.write_dl(rows)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        # A command line is never wrapped, so that it can be copied.
        with formatter.section("Examples"):
            for line in (self.epilog or "").strip().splitlines():
                formatter.write(f"  {line}\n")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for job, names in JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), _load(name).short_help or "") for name in names])


def _load(name: str) -> click.Command:
    command: click.Command = importlib.import_module(f"dxonnx.cli.{name}").command
    return command
