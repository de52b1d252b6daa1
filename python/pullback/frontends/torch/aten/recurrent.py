"""Recurrent layers, as loops: PyTorch's own decomposition has a copy of the cell for each step."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.frontends.torch.aten.table import rule
from pullback.numpy.arguments import Traced
from pullback.numpy.special import expit
from pullback.trace.graph import Spec
from pullback.trace.primitives import elementwise
from pullback.transforms.control_flow import scan

# From the input's and the hidden state's shares of the gates, and the states, to the next states.
Cell = Callable[[Traced, Traced, list[Traced]], list[Traced]]

_sigmoid = functools.partial(elementwise, expit)


def _lstm(from_input: Traced, from_hidden: Traced, states: list[Traced]) -> list[Traced]:
    admit, keep, candidate, emit = np.split(from_input + from_hidden, 4, -1)
    memory = _sigmoid(keep) * states[1] + _sigmoid(admit) * np.tanh(candidate)
    return [_sigmoid(emit) * np.tanh(memory), memory]


def _gru(from_input: Traced, from_hidden: Traced, states: list[Traced]) -> list[Traced]:
    x, h = np.split(from_input, 3, -1), np.split(from_hidden, 3, -1)
    candidate = np.tanh(x[2] + _sigmoid(x[0] + h[0]) * h[2])
    return [candidate + _sigmoid(x[1] + h[1]) * (states[0] - candidate)]


def _sweep(
    cell: Cell, x: Traced, states: list[Traced], weights: Any, has_biases: bool, reverse: bool
) -> tuple[list[Traced], Traced]:
    input_weight, hidden_weight, *rest = weights
    rest = rest if has_biases else [0, 0, *rest]
    input_bias, hidden_bias, *projections = rest

    def step(states: list[Traced], from_input: Traced) -> tuple[list[Traced], Traced]:
        hidden, *others = cell(from_input, states[0] @ hidden_weight.T + hidden_bias, states)
        for projection in projections:
            hidden = hidden @ projection.T
        return [hidden, *others], hidden

    return scan(step, states, x @ input_weight.T + input_bias, reverse=reverse)


def _layers(cell: Cell, out: Spec, x: Traced, first: Any, weights: Any, *options: Any) -> Any:
    """Without dropout, which the recorder puts between single layers."""
    has_biases, depth, _, _, is_bidirectional, batch_first = options
    first, directions = first if isinstance(first, Sequence) else [first], 1 + is_bidirectional
    x, share, last = x.swapaxes(0, int(batch_first)), len(weights) // (depth * directions), []
    for layer in range(depth):
        sequences = []
        for k in range(layer * directions, (layer + 1) * directions):
            own, states = weights[k * share : (k + 1) * share], [state[k] for state in first]
            states, sequence = _sweep(cell, x, states, own, has_biases, k % directions == 1)
            last.append(states)
            sequences.append(sequence)
        x = np.concatenate(sequences, -1)
    return x.swapaxes(0, int(batch_first)), *map(np.stack, zip(*last, strict=True))


for _name, _cell in {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda a, b, _: [np.tanh(a + b)],
    "rnn_relu": lambda a, b, _: [np.where(a + b <= 0, 0, a + b)],
}.items():
    rule(f"{_name}.input")(functools.partial(_layers, _cell))
