"""Keeps a released name importable from the module that it used to live in."""

import importlib
from collections.abc import Callable


def moved_to(home: str, *names: str) -> Callable[[str], object]:
    """A module's `__getattr__`, which fetches `names` from `home`. It is for users: dxonnx imports from `home`."""

    def fetch(name: str) -> object:
        if name not in names:
            raise AttributeError(name)
        return getattr(importlib.import_module(home), name)

    return fetch
