"""The script of action.yml. It runs before dxonnx is installed, so it needs only the standard library."""

import glob
import html
import json
import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
COMMANDS = ("diff", "audit", "fuzz", "sweep")
VERDICTS = {0: "passed", 1: "failed"}
GATED_BY_CHOICE = {"fuzz": "run.json", "sweep": "sweep.json"}
"""The commands that judge nothing unless they are given a gate, with the file that lists their gates."""
COULD_NOT_TELL = 2
_ERROR_LINES = 30
"""How much of the end of stderr the job's page shows, where dxonnx wrote no summary."""

Inputs = dict[str, str]


class ActionError(Exception):
    """dxonnx can't be started."""


def switch(inputs: Inputs, name: str) -> bool:
    if inputs[name].lower() not in ("true", "false"):
        raise ActionError(f"`{name}` is {inputs[name]!r}. Set it to true or false.")
    return inputs[name].lower() == "true"


def arguments(inputs: Inputs, out: Path) -> list[str]:
    if inputs["command"] not in COMMANDS:
        raise ActionError(f"`command` is {inputs['command']!r}. Set it to one of {', '.join(COMMANDS)}.")
    # GitHub doesn't enforce `required`.
    for name in ("models", "seeds"):
        if not inputs[name]:
            raise ActionError(f"`{name}` is empty. Set it under `with`.")
    try:
        flags = shlex.split(inputs["args"])
    except ValueError as error:
        raise ActionError(f"`args` can't be split into words: {error}. Quote them as in a shell.") from error
    config = [f"--config={inputs['config']}"] if inputs["config"] else []
    if inputs["against"] and inputs["command"] != "audit":
        raise ActionError(f"`against` is for audit, and `command` is {inputs['command']!r}. Set it to audit.")
    flags += [f"--against={path}" for path in paths(inputs["against"])]
    models = paths(inputs["models"])
    return [inputs["command"], f"--seeds={inputs['seeds']}", *config, *flags, f"--out={out}", "--", *models]


def paths(lines: str) -> list[str]:
    return [path for line in lines.splitlines() if line.strip() for path in matches(line.strip())]


def matches(pattern: str) -> list[str]:
    """What matches nothing is left for dxonnx, which reads `model.onnx@openvino` and names a missing file."""
    if os.path.exists(pattern):
        return [pattern]
    return sorted(glob.glob(pattern)) or [pattern]


def fetch_lfs(patterns: str) -> None:
    """A failure only warns: the files may not be needed, and dxonnx refuses a pointer that it is given."""
    if not shutil.which("git"):
        return
    tracked = subprocess.run(["git", "ls-files", ":(top,attr:filter=lfs)"], capture_output=True)
    if not tracked.stdout:
        return
    # Without the filters that `install` sets, `pull` downloads the files and leaves the pointers in their place.
    for step in (["install", "--local", "--skip-repo"], ["pull", f"--include={patterns}"]):
        if subprocess.run(["git", "lfs", *step]).returncode:
            annotate("warning", f"`git lfs {step[0]}` failed, so files in Git LFS may still be pointers.")
            return


def install(extras: str) -> str:
    """Gives the program, and puts it on the path of the job's later steps. A second use finds it installed."""
    if not re.fullmatch(r"[\w, ]*", extras):
        raise ActionError(f"`extras` is {extras!r}. Give names with commas between them, such as text,excel.")
    home = Path(os.environ["RUNNER_TEMP"], "dxonnx")
    scripts = home / "environment/bin"
    # In a folder of its own, so that the job keeps its own python and pip.
    program = home / "bin/dxonnx"
    requirement = f"{SOURCE}[{extras}]" if extras else str(SOURCE)
    try:
        if not (scripts / "pip").exists():
            subprocess.run(["sh", SOURCE / "tools/cpu-env", scripts.parent], check=True)
        if extras or not program.exists():
            subprocess.run([scripts / "pip", "install", "--quiet", requirement], check=True)
    except subprocess.CalledProcessError as error:
        raise ActionError("dxonnx could not be installed. The step's log says why.") from error
    if not program.exists():
        program.parent.mkdir()
        program.symlink_to(scripts / "dxonnx")
        append("GITHUB_PATH", str(program.parent))
    return str(program)


def installed() -> str:
    if program := shutil.which("dxonnx"):
        return program
    raise ActionError("dxonnx is not on the path. Install it in an earlier step, or leave out `install: false`.")


@contextmanager
def plain_log() -> Iterator[None]:
    """The runner obeys a line that starts with `::`, as the name of a file or a class might."""
    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}", flush=True)
    try:
        yield
    finally:
        print(f"::{token}::", flush=True)


def run(command: list[str]) -> tuple[int, str]:
    """Gives the exit code, and the end of stderr."""
    lines = []
    with plain_log(), subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as process:
        # The runner cancels a job by signalling this process alone. dxonnx then keeps what it has found.
        for cancel in (signal.SIGINT, signal.SIGTERM):
            signal.signal(cancel, lambda *_: process.terminate())
        for line in process.stderr or ():
            print(line, end="", flush=True)
            lines.append(line)
    killed_by = -process.returncode
    if killed_by > 0:
        return 128 + killed_by, f"dxonnx was ended by {signal.Signals(killed_by).name}. Did memory run out?"
    return process.returncode, "".join(lines[-_ERROR_LINES:]).strip()


def append(variable: str, text: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        print(text, file=file)


def set_output(name: str, value: object) -> None:
    end = secrets.token_hex(16)
    append("GITHUB_OUTPUT", f"{name}<<{end}\n{value}\n{end}")


def annotate(level: str, message: str) -> None:
    escaped = message.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    print(f"::{level} title=dxonnx::{escaped}", flush=True)


def summary_size() -> int:
    page = Path(os.environ["GITHUB_STEP_SUMMARY"])
    return page.stat().st_size if page.exists() else 0


def out_folder(inputs: Inputs) -> Path:
    return Path(inputs["out"] or f"dxonnx-{inputs['command']}")


def verdict_of(code: int, inputs: Inputs) -> str:
    record = GATED_BY_CHOICE.get(inputs["command"])
    if code == 0 and record and not json.loads((out_folder(inputs) / record).read_bytes())["gates"]:
        annotate("warning", "No gate was set, so this step can't fail, whatever is found. Set one in `args`.")
        return "no gate"
    return VERDICTS.get(code, "could not tell")


def check_models(inputs: Inputs) -> tuple[int, str]:
    """Gives the exit code, and the error where dxonnx came to no summary of its own."""
    out = out_folder(inputs)
    words = arguments(inputs, out)
    upload = switch(inputs, "upload")
    program = install(inputs["extras"]) if switch(inputs, "install") else installed()
    if inputs["lfs"]:
        fetch_lfs(inputs["lfs"])
    size_before = summary_size()
    code, stderr = run([program, *words])
    if summary_size() == size_before:
        # With no summary nothing was judged, even at 0, as after --help, or at 1, as after a failed import.
        return max(code, COULD_NOT_TELL), stderr or "dxonnx ended with no result."
    set_output("folder", out.resolve())
    if upload:
        set_output("artifact", re.sub(r"[^\w.-]+", "-", out.as_posix()).strip(".-"))
    return code, ""


def main() -> int:
    inputs = {name: value.strip() for name, value in json.loads(os.environ["DXONNX_INPUTS"]).items()}
    try:
        code, error = check_models(inputs)
    except ActionError as problem:
        code, error = COULD_NOT_TELL, f"error: {problem}"
    verdict = verdict_of(code, inputs)
    set_output("exit-code", code)
    set_output("verdict", verdict)
    if error:
        append("GITHUB_STEP_SUMMARY", f"## dxonnx could not tell\n\n<pre>{html.escape(error)}</pre>")
    if code:
        annotate("error", error or f"The verdict is: {verdict}. The job's summary says why.")
    return code


if __name__ == "__main__":
    sys.exit(main())
