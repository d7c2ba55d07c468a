"""The search strategies: a module for each name in `dxonnx.strategy_names`."""

from importlib import import_module

from dxonnx.search.strategies.base import Strategy
from dxonnx.strategy_names import STRATEGY_NAMES

STRATEGIES: dict[str, Strategy] = {name: import_module(f"{__name__}.{name}").STRATEGY for name in STRATEGY_NAMES}
