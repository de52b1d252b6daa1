"""The loss of a stack of LSTM layers, with diagonal weights, that predicts a text's next bits."""

import numpy as np

from evals import Array, Function, Json, floats
from pullback import grad, jit, scan

State = tuple[Array, Array]  # a layer's hidden values and its cells


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def layer(weight: Array, bias: Array, state: State, x: Array) -> State:
    hidden, cell = state
    forget = sigmoid(x * weight[0] + bias[0])
    ingate = sigmoid(hidden * weight[1] + bias[1])
    outgate = sigmoid(x * weight[2] + bias[2])
    change = np.tanh(hidden * weight[3] + bias[3])
    cell = cell * forget + ingate * change
    return outgate * np.tanh(cell), cell


def loss(main: Array, extra: Array, initial: Array, text: Array) -> Array:
    """`main` has a weight and a bias per layer, gate and bit, and `initial` a state per layer."""
    in_weight, out_weight, out_bias = extra

    def step(states: list[State], x: Array) -> tuple[list[State], Array]:
        updated = []
        for (weight, bias), state in zip(main, states, strict=True):
            updated.append(layer(weight, bias, state, x))
            x = updated[-1][0]
        return updated, x

    _, outputs = scan(step, [(hidden, cell) for hidden, cell in initial], text[:-1] * in_weight)
    logits = outputs * out_weight + out_bias
    normalizer = np.log(np.sum(np.exp(logits), axis=1, keepdims=True) + 2)  # the eval's own 2
    return -np.mean(text[1:] * (logits - normalizer))


def read(input: Json) -> tuple[Array, Array, Array, Array]:
    text = floats(input["sequence"])
    bits = text.shape[1]
    main = floats(input["main_params"]).reshape(-1, 2, 4, bits)
    return main, floats(input["extra_params"]), floats(input["state"]).reshape(-1, 2, bits), text


def write(gradients: tuple[Array, Array]) -> Json:
    return np.concatenate(gradients, axis=None).tolist()


jit_for_any_length = jit(dynamic_axes={"text": 0})
FUNCTIONS = {
    "objective": Function(jit_for_any_length(loss), read),
    "jacobian": Function(jit_for_any_length(grad(loss, argnums=(0, 1))), read, write),
}
