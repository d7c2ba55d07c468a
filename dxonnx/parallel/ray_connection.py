"""Connects to Ray. A cluster that dxonnx starts itself talks to this machine alone, and leaves no trace on it."""

import os
import secrets
import shutil
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from dxonnx.errors import ConfigError
from dxonnx.text import reason

_HOME_VARIABLES = ("HOME", "USERPROFILE")
_QUIET = {"log_to_driver": False, "logging_level": "error"}
_TRIES = 4


def import_ray() -> Any:
    """Imports Ray without letting it change the environment, or raises `ConfigError` if it is not installed."""
    try:
        with _environment({}):
            import ray
    except ImportError as error:
        raise ConfigError("--ray needs Ray, which is not installed.", "Install dxonnx with its `ray` extra.") from error
    return ray


@contextmanager
def connection(ray: Any, address: str) -> Iterator[None]:
    """Connects to Ray for the length of the block. A connection that the caller has made is used, and left open."""
    if address == "auto":
        # Ray would follow this variable itself, also where it says `local`.
        address = os.environ.get("RAY_ADDRESS") or address
    with ExitStack() as stack:
        # Once a connection is lost, the next call of Ray would start a head of its own accord, with no guard.
        _switch_off(ray._private.auto_init_hook, "enable_auto_connect", stack)
        if ray.is_initialized():
            yield
            return
        try:
            if address == "local":
                _start_head(ray, stack)
            else:
                _join(ray, address)
        except (ConnectionError, ValueError, RuntimeError, OSError) as error:
            problem = f"Ray can't be reached at {address}: {reason(error)}."
            raise ConfigError(problem, "Check the address, or pass --ray local.") from error
        stack.callback(ray.shutdown)
        yield


def _join(ray: Any, address: str) -> None:
    """Connects to a running cluster, and tries again where its head answers but breaks off.

    A head forks a server for each Ray Client, and about one in fifteen dies of a race between the fork and gRPC:
    https://github.com/ray-project/ray/issues/63202.
    """
    for _ in range(_TRIES):
        try:
            with _environment({}):
                ray.init(address, **_QUIET)
            return
        except ConnectionAbortedError as error:
            last = error
    # Ray's message is the head's traceback.
    cause = str(last).strip().rpartition("\n")[2].rstrip(".")
    problem = f"The Ray head at {address} answers, but broke off {_TRIES} connections: {cause}."
    raise ConfigError(problem, "Read Ray's logs on the head node, or pass --ray local.") from last


def _start_head(ray: Any, stack: ExitStack) -> None:
    """Starts a Ray head that talks to this machine alone. `stack` gets what has to be undone after its shutdown."""
    # Unless its home has this file, a head asks the clouds' metadata addresses where it runs. It does so even with
    # the dashboard and the usage statistics off.
    home = tempfile.mkdtemp(prefix="dxonnx-ray-")
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    guard = dict.fromkeys(_HOME_VARIABLES, home) | {
        "RAY_USAGE_STATS_ENABLED": "0",
        # Despite its name, this keeps Ray to the loopback address on every system.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Ray would otherwise make a token, and keep it in the home.
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        # Packages of `pip install --user` are found through the home.
        "PYTHONUSERBASE": site.getuserbase(),
    }
    # This process read the variable for the loopback address when it imported Ray.
    _switch_off(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", stack)
    # Where Ray has tokens, it remembers the first that it reads for the whole process.
    if loader := getattr(ray._raylet, "AuthenticationTokenLoader", None):
        loader.instance().reset_cache()
        stack.callback(loader.instance().reset_cache)
    # The workers run the user's originals, which may read from the real home.
    workers = {"env_vars": dict.fromkeys(_HOME_VARIABLES, os.path.expanduser("~"))}
    with _environment(guard):
        # On a machine with TPUs, Ray would ask Google's metadata address about them.
        local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "resources": {"TPU": 0}}
        ray.init("local", runtime_env=workers, **local, **_QUIET)
    # After a start that broke off, the home stays: a process of the head may not have looked for the file yet.
    stack.callback(shutil.rmtree, home, ignore_errors=True)


def _switch_off(module: Any, name: str, stack: ExitStack) -> None:
    """Sets a flag of a module to False until `stack` is closed."""
    stack.callback(setattr, module, name, getattr(module, name))
    setattr(module, name, False)


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets `variables` for a while. Those that Ray sets meanwhile are undone too."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
