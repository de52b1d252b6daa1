"""Activation functions. Each takes, at a corner, the branch whose slope PyTorch reports there.

Where a function is smooth, the branch that is taken equals it on a whole neighbourhood.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.frontends.torch.aten.table import rule
from pullback.numpy.arguments import Traced, traced
from pullback.numpy.special import expit, log_expit
from pullback.passes.ir.expr import Expr, apply, exp, select
from pullback.trace.graph import Spec
from pullback.trace.primitives import elementwise

Code = Callable[..., Expr]


def activation(names: str) -> Callable[[Code], Code]:
    """Registers scalar code, whose operands all have the dtype of the result."""

    def register(code: Code) -> Code:
        rule(names)(lambda out, *args: elementwise(code, *(traced(x, out.dtype) for x in args)))
        return code

    return register


def _tanh(x: Expr) -> Expr:
    return apply("math.tanh", x)


activation("sigmoid")(expit)
activation("silu")(lambda x: x * expit(x))
activation("mish")(lambda x: x * _tanh(-log_expit(-x)))
activation("leaky_relu _prelu_kernel")(lambda x, slope: select(x > 0, x, x * slope))
activation("hardshrink")(lambda x, limit: select(abs(x) <= limit, 0, x))
activation("hardsigmoid")(lambda x: select(x <= -3, 0, select(x >= 3, 1, x / 6 + 0.5)))
activation("hardswish")(lambda x: select(x <= -3, 0, select(x >= 3, x, x * (x * (1 / 6) + 0.5))))

rule("relu")(lambda out, x: np.where(x <= 0, 0, x))
rule("threshold")(lambda out, x, limit, value: np.where(x <= limit, traced(value, x.dtype), x))
rule("log_sigmoid_forward")(lambda out, x: (elementwise(log_expit, x), None))


@rule("hardtanh")
def hardtanh(out: Spec, x: Traced, low: Any, high: Any) -> Traced:
    low, high = traced(low, x.dtype), traced(high, x.dtype)
    return np.where(x <= low, low, np.where(x >= high, high, x))


@activation("softshrink")
def softshrink(x: Expr, limit: Expr) -> Expr:
    return select(abs(x) <= limit, 0, select(x > 0, x - limit, x + limit))


@activation("elu")
def elu(x: Expr, alpha: Expr, scale: Expr, input_scale: Expr) -> Expr:
    negative = apply("math.expm1", select(x > 0, 0, x) * input_scale) * alpha
    return select(x > 0, x, negative) * scale


activation("celu")(lambda x, alpha: elu(x, alpha, alpha / alpha, 1 / alpha))


@activation("softplus")
def softplus(x: Expr, beta: Expr, threshold: Expr) -> Expr:
    is_linear = x * beta > threshold
    return select(is_linear, x, apply("math.log1p", exp(select(is_linear, 0, x * beta))) / beta)


@rule("gelu")
def gelu(out: Spec, x: Traced, approximate: str) -> Traced:
    def step(a: Expr) -> Expr:
        if approximate == "tanh":
            return _tanh((a + a * a * a * 0.044715) * math.sqrt(2 / math.pi))
        return apply("math.erf", a * math.sqrt(0.5))

    return elementwise(lambda a: 0.5 * a * (1 + step(a)), x)


@rule("glu")
def glu(out: Spec, x: Traced, dim: int) -> Traced:
    value, gate = np.split(x, 2, dim)
    return elementwise(lambda a, b: a * expit(b), value, gate)
