"""ONNX operators in torch. Importing a module enters its functions in the table."""

import pkgutil
from importlib import import_module

from dxonnx.converters.operators.table import OPERATORS

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = ["OPERATORS"]
