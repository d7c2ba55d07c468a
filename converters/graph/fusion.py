"""Rewrites that make a plan faster and leave its outputs as they are."""

from dxonnx.converters.graph.nodes import Graph
from dxonnx.converters.graph.program import Tensors


def fuse(graph: Graph, tensors: Tensors) -> Graph:
    return graph
