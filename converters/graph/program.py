"""A sorted graph compiled to a flat list of calls on numbered slots."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dxonnx.converters.operators import OPERATORS
from dxonnx.errors import UnsupportedGraphError
from dxonnx.graphs.graph import Graph, Node

HOST = torch.device("cpu")
Call = Callable[..., Any]


@dataclass
class Tensors:
    """What is known of a model's tensors by name. `live` ones follow from the inputs' values."""

    constants: dict[str, Tensor]
    types: dict[str, int]
    live: set[str]
    device: torch.device = HOST


class _Step(NamedTuple):
    call: Call
    reads: list[int]
    writes: list[int]
    frees: list[int]
    node: Node


class Program:
    """Runs a graph: it takes the inputs and gives the outputs. A tensor is dropped after its last user."""

    def __init__(self, graph: Graph, tensors: Tensors) -> None:
        self._tensors = tensors
        self._start: list[Any] = [None] * len(graph.inputs)
        self._slots = {name: slot for slot, name in enumerate(graph.inputs)}
        self._steps = [self._compile(node) for node in graph.nodes]
        self._results = [self._read(name) for name in graph.outputs]
        last_use = {slot: step for step in self._steps for slot in (*step.reads, *step.writes)}
        for slot, step in last_use.items():
            if self._start[slot] is None and slot not in self._results:
                step.frees.append(slot)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        values = [*inputs, *self._start[len(inputs) :]]
        for call, reads, writes, frees, node in self._steps:
            try:
                result = call(*[values[slot] for slot in reads])
            except NotImplementedError as error:
                blocker = f"{node.kind}: {error}"
                raise UnsupportedGraphError(f"torch can't run {blocker}", blockers=[blocker]) from error
            except Exception as error:
                error.add_note(f"in the {node.kind} node {node.name!r}")
                raise
            if isinstance(result, tuple):
                for slot, value in zip(writes, result, strict=False):
                    values[slot] = value
            else:
                values[writes[0]] = result
            for slot in frees:
                values[slot] = None
        return tuple(values[slot] for slot in self._results)

    def _new_slot(self, value: Any = None) -> int:
        self._start.append(value)
        return len(self._start) - 1

    def _read(self, name: str) -> int:
        """Gives the slot that holds a tensor, and a new one to a constant that has none yet."""
        if name not in self._slots:
            self._slots[name] = self._new_slot(self._tensors.constants[name] if name else None)
        return self._slots[name]

    def _compile(self, node: Node) -> _Step:
        tensors = self._tensors
        operator = OPERATORS[node.kind]
        call = operator.bind(node, tensors.types, not tensors.live.isdisjoint(node.reads), tensors.device)
        reads = []
        late = {}
        for index, name in enumerate(node.inputs):
            convert = operator.host_inputs.get(index) if name else None
            if convert is not None and name in tensors.constants:
                reads.append(self._new_slot(convert(tensors.constants[name])))
                continue
            reads.append(self._read(name))
            if convert is not None:
                late[index] = convert
        if node.subgraphs:
            captured = tuple(name for name in node.captured if name not in tensors.constants)
            reads += [self._read(name) for name in captured]
            call = _with_subgraphs(call, node, captured, tensors)
        elif tensors.device != HOST:
            call = _on_one_device(call, [self._start[slot] is not None for slot in reads], tensors.device)
        if late:
            call = _with_host_values(call, late)
        writes = [self._new_slot() for _ in node.outputs]
        self._slots.update((name, slot) for name, slot in zip(node.outputs, writes, strict=True) if name)
        return _Step(call, reads, writes, [], node)


def _with_host_values(call: Call, converters: dict[int, Call]) -> Call:
    """Wraps a call so that the arguments which it takes as Python values are converted at each run."""

    def run(*arguments: Any) -> Any:
        values = list(arguments)
        for index, convert in converters.items():
            values[index] = convert(values[index])
        return call(*values)

    return run


def _with_subgraphs(call: Call, node: Node, captured: tuple[str, ...], tensors: Tensors) -> Call:
    """Wraps a control-flow operator so that it gets each subgraph as a function of that one's inputs."""
    programs = {
        key: Program(Graph((*captured, *graph.inputs), graph.outputs, graph.nodes), tensors)
        for key, graph in node.subgraphs.items()
    }
    own = len(node.inputs)

    def run(*arguments: Any) -> Any:
        bodies = {key: partial(program, *arguments[own:]) for key, program in programs.items()}
        return call(*arguments[:own], **bodies)

    return run


def _on_one_device(call: Call, constant: Sequence[bool], device: torch.device) -> Call:
    """Wraps a call so that the host's shape arithmetic is sent over where it meets data; a constant only once."""
    sent: dict[int, Tensor] = {}

    def send(index: int, value: Any) -> Any:
        if not isinstance(value, Tensor) or not value.is_cpu:
            return value
        if not constant[index]:
            return value.to(device, non_blocking=True)
        if index not in sent:
            with torch.inference_mode(False):
                sent[index] = value.to(device)
        return sent[index]

    def run(*arguments: Any) -> Any:
        if all(value.is_cpu for value in arguments if isinstance(value, Tensor)):
            return call(*arguments)
        return call(*[send(index, value) for index, value in enumerate(arguments)])

    return run
