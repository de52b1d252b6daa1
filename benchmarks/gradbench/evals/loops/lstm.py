"""The stack of LSTM layers, a bit at a time."""

import math

import numpy as np

from evals import Array, Function
from evals.lstm import read, write
from pullback import grad, jit


def sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


def loss(main: Array, extra: Array, initial: Array, text: Array) -> float:
    length, bits = text.shape
    state, x, total = initial.copy(), np.empty(bits), 0.0
    for t in range(length - 1):
        for i in range(bits):
            x[i] = text[t, i] * extra[0, i]
        for layer in range(len(main)):
            weight, bias = main[layer]
            for i in range(bits):
                hidden, cell = state[layer, 0, i], state[layer, 1, i]
                forget = sigmoid(x[i] * weight[0, i] + bias[0, i])
                ingate = sigmoid(hidden * weight[1, i] + bias[1, i])
                outgate = sigmoid(x[i] * weight[2, i] + bias[2, i])
                cell = cell * forget + ingate * math.tanh(hidden * weight[3, i] + bias[3, i])
                x[i] = outgate * math.tanh(cell)
                state[layer, 0, i], state[layer, 1, i] = x[i], cell
        normalizer = 2.0  # the eval's own
        for i in range(bits):
            x[i] = x[i] * extra[1, i] + extra[2, i]
            normalizer += math.exp(x[i])
        for i in range(bits):
            total += text[t + 1, i] * (x[i] - math.log(normalizer))
    return float(-total / ((length - 1) * bits))


jit_for_any_length = jit(dynamic_axes={"text": 0}, strict=True)
FUNCTIONS = {
    "objective": Function(jit_for_any_length(loss), read),
    "jacobian": Function(jit_for_any_length(grad(loss, argnums=(0, 1))), read, write),
}
