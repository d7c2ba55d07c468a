"""The operator table. An operator is a plain function, and its signature says all there is to know.

- Positional parameters are the node's inputs. One that is annotated `Ints`, `Floats`, `int` or `float` gets
  Python values in place of a tensor, and old opsets may give it as an attribute of the same name.
- Keyword-only parameters are the attributes. Any other attribute is refused, and so is a value outside a
  `Literal`. One annotated `Tensor` is converted once and follows the module's device.
- A function with `**attributes` also takes those of the function that it `extends`, to hand them on.
- `opset`, `outputs` (how many), `types` (each input's ONNX element type, 0 if unknown) and `live` (whether
  the inputs follow from the graph's inputs) are filled in for a function that asks for them.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import numpy as np
import torch
from torch import Tensor

from dxonnx.converters.operators.dtypes import to_tensor
from dxonnx.graphs.graph import Node

Ints = Sequence[int]
Floats = Sequence[float]
Check = Callable[[Node, Ints], str | None]
Function = TypeVar("Function", bound=Callable[..., Any])

_CONTEXT = ("opset", "outputs", "types", "live")
_TO_HOST: dict[Any, Callable[[Tensor], Any]] = {
    Ints: lambda x: x.long().reshape(-1).tolist(),
    Floats: lambda x: x.reshape(-1).tolist(),
    int: lambda x: int(x.item()),
    float: lambda x: x.item(),
}


@dataclass(frozen=True)
class Operator:
    """One entry of the table. `check` gives a reason to refuse a node that the signature can't express."""

    function: Callable[..., Any]
    check: Check | None = None
    quantized: bool = False
    source: str = "dxonnx"
    extends: Callable[..., Any] | None = None

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def _inputs(self) -> list[inspect.Parameter]:
        return [p for p in self._parameters.values() if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]

    @cached_property
    def host_inputs(self) -> dict[int, Callable[[Tensor], Any]]:
        """For each input that is taken as Python values, by position, the function that makes them."""
        kinds = {index: _without_none(p.annotation) for index, p in enumerate(self._inputs)}
        return {index: _TO_HOST[kind] for index, kind in kinds.items() if kind in _TO_HOST}

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """The annotation of each attribute that is handled."""
        named = [p for p in self._parameters.values() if p.kind == p.KEYWORD_ONLY and p.name not in _CONTEXT[1:]]
        named += [self._inputs[index] for index in self.host_inputs]
        inherited = Operator(self.extends).attributes if self.extends else {}
        return inherited | {p.name: _without_none(p.annotation) for p in named}

    def objections(self, node: Node, types: Mapping[str, int]) -> list[str]:
        """Gives every reason why this operator can't stand for `node`."""
        reasons = []
        for key, value in node.attributes.items():
            if key not in self.attributes:
                reasons.append(f"attribute {key} is not handled")
            elif get_origin(self.attributes[key]) is Literal and value not in get_args(self.attributes[key]):
                reasons.append(f"{key}={value!r} is not handled")
        variadic = any(p.kind == p.VAR_POSITIONAL for p in self._inputs)
        if len(node.inputs) > len(self._inputs) and not variadic:
            reasons.append(f"only {len(self._inputs)} inputs are handled")
        if self.check and (reason := self.check(node, [types.get(name, 0) for name in node.inputs])):
            reasons.append(reason)
        return reasons

    def bind(self, node: Node, types: Mapping[str, int], live: bool, device: torch.device) -> Callable[..., Any]:
        """Fills in the node's attributes and context, and gives a function of its inputs alone."""
        known = (node.opset, len(node.outputs), tuple(types.get(name, 0) for name in node.inputs), live)
        settings = {key: value for key, value in zip(_CONTEXT, known, strict=True) if key in self._parameters}
        for key, value in node.attributes.items():
            settings[key] = _as_tensor(value).to(device) if self.attributes[key] is Tensor else value
        return partial(self.function, **settings) if settings else self.function


def _without_none(annotation: Any) -> Any:
    if get_origin(annotation) in (Union, UnionType):
        kinds = [kind for kind in get_args(annotation) if kind is not NoneType]
        return kinds[0] if len(kinds) == 1 else annotation
    return annotation


def _as_tensor(value: Any) -> Tensor:
    return to_tensor(value) if isinstance(value, np.ndarray) else torch.tensor(value)


OPERATORS: dict[str, Operator] = {}


def operator(
    *kinds: str,
    check: Check | None = None,
    quantized: bool = False,
    source: str = "dxonnx",
    extends: Callable[..., Any] | None = None,
) -> Callable[[Function], Function]:
    """Enters the decorated function in the table under each of `kinds`."""

    def enter(function: Function) -> Function:
        OPERATORS.update(dict.fromkeys(kinds, Operator(function, check, quantized, source, extends)))
        return function

    return enter


def at_most_outputs(count: int) -> Check:
    """Gives a check that refuses a node with more than `count` outputs."""
    return lambda node, _: f"outputs after the first {count} are not handled" if node.outputs[count:] else None
