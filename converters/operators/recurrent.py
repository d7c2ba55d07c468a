"""RNN, GRU and LSTM layers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from dxonnx.converters.operators.activations import ACTIVATIONS
from dxonnx.converters.operators.indices import reverse_within
from dxonnx.converters.operators.quantization import dequantize
from dxonnx.converters.operators.table import Floats, Ints, operator
from dxonnx.graphs.graph import Node

Direction = Literal["forward", "reverse", "bidirectional"]
States = tuple[Tensor, ...]
Function = Callable[[Tensor], Tensor]
Step = Callable[[int, Tensor, States], States]
"""From the direction, the input's share of the gates and the states, to the next states. The output leads."""


def _check_activations(node: Node, types: Ints) -> str | None:
    unknown = [name for name in node.attributes.get("activations", ()) if name not in ACTIVATIONS]
    return f"the activation {unknown[0]} is not handled" if unknown else None


def _functions(names: Sequence[str], alphas: Floats, betas: Floats, clip: float | None) -> list[Function]:
    """Builds the activation functions. Each takes the next alpha and beta, if it has a use for them."""
    waiting = (list(alphas), list(betas))
    functions = []
    for name in names:
        function, parameters = ACTIVATIONS[name]
        given = {key: values.pop(0) for key, values in zip(parameters, waiting, strict=False) if values}
        functions.append(partial(_clipped, partial(function, **given), clip))
    return functions  # type: ignore[return-value]


def _clipped(function: Function, clip: float | None, x: Tensor) -> Tensor:
    return function(x if clip is None else x.clamp(-clip, clip))


class _Layer(NamedTuple):
    """What RNN, GRU and LSTM share: the input's weights, the directions and the layout."""

    weights: Tensor
    bias: Tensor | None
    """What is added to the input's share of the gates."""
    hidden: int
    direction: str
    layout: int

    def run(self, step: Step, x: Tensor, lengths: Tensor | None, initial: Sequence[Tensor | None]) -> States:
        """Runs `step` over a sequence in each direction, and gives the outputs and the last states."""
        x = x.transpose(0, self.layout)
        blank = x.new_zeros(len(self.weights), x.shape[1], self.hidden)
        starts = [blank if state is None else state.transpose(0, self.layout) for state in initial]
        sides = [
            self._one_way(side, step, x, lengths, tuple(s[side] for s in starts)) for side in range(len(self.weights))
        ]
        outputs, *finals = (torch.stack(parts) for parts in zip(*sides, strict=True))
        outputs = outputs.permute(2, 1, 0, 3) if self.layout else outputs.transpose(0, 1)
        return outputs, *(final.transpose(0, self.layout) for final in finals)

    def _one_way(self, side: int, step: Step, x: Tensor, lengths: Tensor | None, states: States) -> States:
        def turned(values: Tensor) -> Tensor:
            if not side and self.direction != "reverse":
                return values
            return values.flip(0) if lengths is None else reverse_within(values, lengths)

        outputs = []
        shares = torch.nn.functional.linear(
            turned(x), self.weights[side], None if self.bias is None else self.bias[side]
        )
        for time, share in enumerate(shares.unbind()):
            new = step(side, share, states)
            if lengths is not None:
                going = (time < lengths)[:, None]
                new = tuple(torch.where(going, after, before) for after, before in zip(new, states, strict=True))
            outputs.append(new[0] if lengths is None else new[0] * going)
            states = new
        return turned(torch.stack(outputs)), *states


def _both_biases(bias: Tensor | None) -> Tensor | None:
    """Sums the input's and the state's biases, which ONNX stores side by side."""
    return None if bias is None else bias.unflatten(1, (2, -1)).sum(1)


@operator("RNN", check=_check_activations)
def rnn(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = ("Tanh",) * 2,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> States:
    functions = _functions(activations, activation_alpha, activation_beta, clip)

    def step(side: int, share: Tensor, states: States) -> States:
        return (functions[side](share + states[0] @ recurrence[side].T),)

    return _Layer(weights, _both_biases(bias), recurrence.shape[2], direction, layout).run(step, x, lengths, [hidden])


@operator("GRU", check=_check_activations)
def gru(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = ("Sigmoid", "Tanh") * 2,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> States:
    functions = _functions(activations, activation_alpha, activation_beta, clip)
    size = recurrence.shape[2]
    outer, inner = (x.new_zeros(len(weights), 6 * size) if bias is None else bias).chunk(2, dim=1)

    def step(side: int, share: Tensor, states: States) -> States:
        (state,) = states
        own = recurrence[side].split(2 * size)
        shift = inner[side].split(2 * size)
        update, reset = functions[2 * side](share[:, : 2 * size] + state @ own[0].T + shift[0]).chunk(2, dim=1)
        memory = reset * (state @ own[1].T + shift[1]) if linear_before_reset else (reset * state) @ own[1].T + shift[1]
        return ((1 - update) * functions[2 * side + 1](share[:, 2 * size :] + memory) + update * state,)

    return _Layer(weights, outer, size, direction, layout).run(step, x, lengths, [hidden])


@operator("LSTM", check=_check_activations)
def lstm(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = ("Sigmoid", "Tanh", "Tanh") * 2,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
) -> States:
    functions = _functions(activations, activation_alpha, activation_beta, clip)
    unclipped = _functions(activations, activation_alpha, activation_beta, None)

    def step(side: int, share: Tensor, states: States) -> States:
        def gate(value: Tensor, index: int, memory: Tensor) -> Tensor:
            return functions[3 * side](value if peepholes is None else value + peepholes[side].chunk(3)[index] * memory)

        enter, leave, forget, fresh = (share + states[0] @ recurrence[side].T).chunk(4, dim=1)
        enter = gate(enter, 0, states[1])
        memory = (1 - enter if input_forget else gate(forget, 2, states[1])) * states[1]
        memory = memory + enter * functions[3 * side + 1](fresh)
        return gate(leave, 1, memory) * unclipped[3 * side + 2](memory), memory

    layer = _Layer(weights, _both_biases(bias), recurrence.shape[2], direction, layout)
    return layer.run(step, x, lengths, [hidden, cell])


def _dequantized(weights: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """Turns `(directions, inputs, gates)` in whole steps into LSTM's own `(directions, gates, inputs)`."""
    shape = (len(weights), 1, -1)
    return dequantize(weights, scale.reshape(shape), zero.reshape(shape)).transpose(1, 2)


@operator("com.microsoft.DynamicQuantizeLSTM", check=_check_activations, quantized=True, extends=lstm)
def dynamic_quantize_lstm(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    hidden: Tensor | None,
    cell: Tensor | None,
    peepholes: Tensor | None,
    weight_scale: Tensor,
    weight_zero: Tensor,
    recurrence_scale: Tensor,
    recurrence_zero: Tensor,
    **attributes: Any,
) -> States:
    """The inputs and states stay in floats: onnxruntime rounds them by a scale that depends on the whole batch."""
    weights = _dequantized(weights, weight_scale, weight_zero)
    recurrence = _dequantized(recurrence, recurrence_scale, recurrence_zero)
    return lstm(x, weights, recurrence, bias, lengths, hidden, cell, peepholes, **attributes)
