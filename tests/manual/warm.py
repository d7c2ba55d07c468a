"""What runs in the reader's processes. They are forks of one that has imported this module, and so torch."""

import importlib
import os
import pkgutil
import runpy
import sys
import tempfile
import traceback
import types

import dxonnx.commands
import dxonnx.config
from dxonnx.cli.main import main

for _name in (
    "onnx2torch",
    *(each.name for each in pkgutil.walk_packages(dxonnx.commands.__path__, "dxonnx.commands.")),
):
    importlib.import_module(_name)


def captured(folder, environment, function, *arguments):
    """Calls `function` as a program would be run. Gives its exit code, and its stdout and stderr as one text."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = environment["PYTHONPATH"].split(os.pathsep)
    importlib.invalidate_caches()
    with tempfile.TemporaryFile() as screen:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(screen.fileno(), stream.fileno())
        code = _exit_code(function, arguments)
        sys.stdout.flush()
        sys.stderr.flush()
        screen.seek(0)
        return code, screen.read().decode()


def _exit_code(function, arguments):
    try:
        function(*arguments)
    except SystemExit as ending:
        if isinstance(ending.code, str):
            print(ending.code)
            return 1
        return ending.code or 0
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def program(words):
    """`dxonnx ...`, `python -m MODULE ...`, `python -c CODE` or `python FILE ...`."""
    if words[0] == "dxonnx":
        sys.argv = words
        return main()
    sys.path.insert(0, os.getcwd())
    sys.argv = words[2:] if words[1] in ("-m", "-c") else words[1:]
    if words[1] == "-c":
        return python(words[2], "<string>")
    if words[1] == "-m":
        return runpy.run_module(words[2], run_name="__main__", alter_sys=True)
    return runpy.run_path(words[1], run_name="__main__")


def python(text, place):
    """Runs a block among the names that this process's earlier blocks have left."""
    module = sys.modules.setdefault("page", types.ModuleType("page"))
    sys.path.insert(0, os.getcwd())
    exec(compile(text, place, "exec"), vars(module))


def load_config(path):
    dxonnx.config.load_config(path)
