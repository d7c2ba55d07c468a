"""The ways to search: a file for each strategy, and the table that names them."""

from dxonnx.search.strategies.base import Strategy
from dxonnx.search.strategies.blackbox import BlackBox
from dxonnx.search.strategies.boundary import Boundary
from dxonnx.search.strategies.deepxplore import DeepXplore
from dxonnx.search.strategies.dlfuzz import DLFuzz
from dxonnx.search.strategies.random import Random
from dxonnx.search.strategies.trees import Trees

STRATEGIES: dict[str, Strategy] = {
    each.name: each for each in (Boundary(), DeepXplore(), DLFuzz(), BlackBox(), Trees(), Random())
}
