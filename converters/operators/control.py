"""Branches, loops, and the sequences that loops carry. A subgraph arrives as a function of its inputs."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dxonnx.converters.operators.table import Ints, operator
from dxonnx.graphs.graph import Node

Body = Callable[..., tuple[Any, ...]]


@operator("If")
def branch(condition: Tensor, *, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    return then_branch() if bool(condition) else else_branch()


@operator("Loop")
def loop(
    count: int | None = None, condition: Tensor | None = None, *carried: Any, body: Body, outputs: int
) -> tuple[Any, ...]:
    going = torch.tensor(True) if condition is None else condition
    collected: list[list[Tensor]] = [[] for _ in range(outputs - len(carried))]
    for turn in itertools.count() if count is None else range(count):
        if not bool(going):
            break
        going, *results = body(torch.tensor(turn), going, *carried)
        carried = tuple(results[: len(carried)])
        for own, result in zip(collected, results[len(carried) :], strict=False):
            own.append(result)
    return *carried, *(torch.stack(own) if own else torch.empty(0) for own in collected)


def _check_scan_opset(node: Node, types: Ints) -> str | None:
    return "the form of opset 8 is not handled" if node.opset < 9 else None


@operator("Scan", check=_check_scan_opset)
def scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> tuple[Tensor, ...]:
    def each(values: Sequence[Any], axes: Ints, directions: Ints) -> list[tuple[Any, int, int]]:
        zeros = [0] * len(values)
        return [
            (x, axis, 1 - 2 * back) for x, axis, back in zip(values, axes or zeros, directions or zeros, strict=True)
        ]

    states = inputs[:-num_scan_inputs]
    rows = []
    streams = [
        x.unbind(axis)[::way] for x, axis, way in each(inputs[len(states) :], scan_input_axes, scan_input_directions)
    ]
    for items in zip(*streams, strict=True):
        results = body(*states, *items)
        states = results[: len(states)]
        rows.append(results[len(states) :])
    columns = each(list(zip(*rows, strict=True)), scan_output_axes, scan_output_directions)
    return *states, *(torch.stack(column[::way], axis) for column, axis, way in columns)


@operator("SequenceEmpty")
def sequence_empty(*, dtype: int = 0) -> list[Tensor]:
    return []


@operator("SequenceConstruct")
def sequence_construct(*items: Tensor) -> list[Tensor]:
    return list(items)


@operator("SequenceInsert")
def sequence_insert(items: list[Tensor], item: Tensor, position: int | None = None) -> list[Tensor]:
    return [*items, item] if position is None else [*items[:position], item, *items[position:]]


@operator("SequenceErase")
def sequence_erase(items: list[Tensor], position: int = -1) -> list[Tensor]:
    return [item for index, item in enumerate(items) if index != position % len(items)]


@operator("SequenceAt")
def sequence_at(items: list[Tensor], position: int) -> Tensor:
    return items[position]


@operator("SequenceLength")
def sequence_length(items: list[Tensor]) -> Tensor:
    return torch.tensor(len(items))


@operator("ConcatFromSequence")
def concat_from_sequence(items: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return torch.stack(items, axis) if new_axis else torch.cat(items, axis)


@operator("SplitToSequence")
def split_to_sequence(x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if split is None:
        return list(x.split(1, axis) if keepdims else x.unbind(axis))
    return list(x.split(split.long().tolist(), axis))
