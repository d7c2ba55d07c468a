"""Follows a page from top to bottom in one folder, as its reader would."""

import itertools
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tomllib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import yaml

from tests.manual import exceptions, parsing, warm
from tests.manual.pages import SHELLS, Command
from tests.manual.shown import unprinted
from tests.system.processes import environment

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([warm.__name__])
#: Programs that stay in the page's folder. Any other might install something or reach a host, so it is never started.
_HARMLESS = {"dxonnx", "python", "python3", "cat", "cd", "cp", "echo", "export", "grep", "head", "ls", "mkdir", "mv"}
#: An address, an install or a download. Even a Ray cluster on this machine asks the clouds' metadata addresses.
_REACHES_OUT = re.compile(r"://|--ray\b|\bray ?=|\b(import|from) ray\b| -m (pip|venv|ray|benchmarks|tools)\b")
_PIPELINE_KEYS = {"jobs", "steps", "uses", "run", "stages", "script"}
_DATA_FORMATS = {"toml": tomllib.loads, "json": json.loads}


class Reader:
    def __init__(self, stand_ins):
        self._stand_ins = stand_ins
        self._folder = Path.cwd()
        self._environment = environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        self._interpreter = ProcessPoolExecutor(1, _FORKS)
        self._printed = ""
        """By the last block that ran anything."""

    def close(self):
        self._interpreter.shutdown()

    def follow(self, block):
        if block.file_name:
            self._save(block.file_name, block.text)
        if block.language in SHELLS:
            self._printed = "".join(self._run(command, block.place) for command in block.commands)
        elif block.language == "python":
            assert not reaches_out(block.text), f"{block.place}: it can't run here, since it may reach another host."
            self._stand_ins.provide(re.findall(r"[\"']([^\"'\s]+)[\"']", block.text), self._folder)
            self._printed = self._in_python(block.place, warm.python, block.text, block.place)
        elif block.language == "text":
            self._check_output(block)
        elif block.language == "yaml":
            self._load_yaml(block)
        elif block.language in _DATA_FORMATS:
            _DATA_FORMATS[block.language](block.text)
        else:
            assert block.language == "plaintext", f"{block.place}: fence it with a language that test_docs.py names"
            assert not re.search(r"^(\$ |dxonnx |python )", block.text, re.M), f"{block.place}: it holds a command"

    def _save(self, name, text):
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self._folder / name).write_text(text, "utf-8")

    def _check_output(self, block):
        if usage := re.match(r"Usage: (dxonnx[a-z ]*)", block.text):
            self._printed = self._run(Command(f"{usage[1]} --help"), block.place)
        _assert_printed(block.text.splitlines(), self._printed, block.place)

    def _load_yaml(self, block):
        document = yaml.safe_load(block.text)
        if isinstance(document, list) or _PIPELINE_KEYS & set(document):
            for words in parsing.pipeline_commands(document):
                parsing.check(words, whole=True)
            return
        name = block.file_name or "config.yaml"
        self._save(name, block.text)
        self._in_python(block.place, warm.load_config, name)

    def _in_python(self, place, function, *arguments):
        code, printed = self._call(self._interpreter, function, *arguments)
        assert code == 0, f"{place}:\n{printed}"
        return printed

    def _call(self, process, function, *arguments):
        return process.submit(warm.captured, self._folder, self._environment, function, *arguments).result()

    def _run(self, command, place):
        if exceptions.is_not_run(command):
            assert not command.shown, f"{place}: it shows the output of a command that is not run"
            for words in command.parts:
                parsing.check(words, whole=True)
            return ""
        for words in command.parts:
            assert _is_harmless(words), f"{place}: `{command.text}` can't run here. List it in exceptions.NOT_RUN."
            inputs = [word for before, word in itertools.pairwise(words) if before not in ("-o", "--out")]
            self._stand_ins.provide(inputs, self._folder)
        for package in exceptions.packages(command):
            pytest.importorskip(package)
        code, printed = self._in_a_fork(command) if _can_be_forked(command) else self._in_bash(command)
        assert code == command.code, f"{place}: `{command.text}` exits with {code}:\n{printed}"
        assert "Traceback" not in printed, f"{place}:\n{printed}"
        _assert_printed(command.shown, printed, place)
        return printed

    def _in_a_fork(self, command):
        expanded = self._bash(f"printf '%s\\0' {command.text}").stdout.split("\0")[:-1]
        with ProcessPoolExecutor(1, _FORKS) as process:
            return self._call(process, warm.program, [*expanded, *exceptions.shortening(command)])

    def _in_bash(self, command):
        """The folder and the variables that it leaves hold for the next command."""
        done = self._bash(f"set -a\n{command.text}\ncode=$?; printf '\\0'; env -0; exit $code")
        printed, *variables = done.stdout.rstrip("\0").split("\0")
        if variables:
            self._environment = dict(variable.split("=", 1) for variable in variables)
            self._folder = Path(self._environment["PWD"])
        return done.returncode, printed

    def _bash(self, script):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(
            ["bash", "-uo", "pipefail", "-c", script], cwd=self._folder, env=self._environment, **pipes
        )


def reaches_out(text):
    return bool(_REACHES_OUT.search(text))


def _is_harmless(words):
    program = parsing.without_variables(words)[:1]
    return set(program) <= _HARMLESS and not reaches_out(" ".join(words))


def _can_be_forked(command):
    words, *others = command.parts
    redirected = any(word.startswith((">", "<", "2>")) for word in words) or "<<" in command.text
    return words[0] in ("dxonnx", "python", "python3") and not others and not redirected


def _assert_printed(shown, printed, place):
    missing = "\n".join(unprinted(shown, printed))
    assert not missing, f"{place} shows:\n{missing}\n\nbut this is printed:\n{printed}"
