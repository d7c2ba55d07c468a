"""The one table of strategies. It imports nothing, since the flags and the config are read before torch is loaded."""

from typing import Literal, get_args

StrategyName = Literal["boundary", "deepxplore", "dlfuzz", "blackbox", "trees", "random"]
"""Each name is a module of `dxonnx.search.strategies`, which holds the strategy as `STRATEGY`."""

STRATEGY_NAMES: tuple[str, ...] = get_args(StrategyName)
