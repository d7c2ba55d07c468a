"""Writes the pages that come from the code: `python -m tools.reference`."""

from collections import defaultdict
from pathlib import Path

import click

from dxonnx.cli.help_layout import COMMANDS, commands_by_purpose
from dxonnx.cli.main import dxonnx
from dxonnx.converters.operators import OPERATORS

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- From here on, written by `python -m tools.reference`. -->\n"
_SAME_AS_FUZZ = "It takes the options of `fuzz`, but for the models and `--seeds`."


def operators() -> str:
    groups = defaultdict(list)
    for kind, operator in sorted(OPERATORS.items()):
        domain, _, name = kind.rpartition(".")
        groups[domain or "ai.onnx", operator.source].append(name)
    rows = (f"| `{domain}` | {source} | {', '.join(names)} |\n" for (domain, source), names in sorted(groups.items()))
    return "\n| Domain | Run by | Operators |\n| --- | --- | --- |\n" + "".join(rows)


def commands() -> str:
    jobs = commands_by_purpose()
    rows = (f"| {job} | {', '.join(f'[`{name}`](#{name})' for name in names)} |\n" for job, names in jobs.items())
    parts = ["\n| To do this | Use |\n| --- | --- |\n", *rows]
    for name in COMMANDS:
        parent = click.Context(dxonnx, None, "dxonnx", **dxonnx.context_settings)
        command = dxonnx.get_command(parent, name)
        context = click.Context(command, parent, name, terminal_width=110)
        usage = command.get_help(context).partition("\n\nExamples:")[0]
        options = _SAME_AS_FUZZ if name == "demo" else f"```text\n{usage}\n```"
        # As `sh`, so that the test of the manual runs the help's examples.
        parts.append(f"\n## {name}\n\n{command.short_help}\n\n```sh\n{command.epilog.strip()}\n```\n\n{options}\n")
    return "".join(parts)


def pages() -> dict[Path, str]:
    made = {DOCS / "operators.md": operators(), DOCS / "commands.md": commands()}
    return {path: path.read_text().partition(MARK)[0] + MARK + text for path, text in made.items()}


if __name__ == "__main__":
    for _path, _text in pages().items():
        _path.write_text(_text)
