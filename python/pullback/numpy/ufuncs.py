"""Ufuncs, as scalar code for each kind of dtype."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.passes.support import expr
from pullback.trace.errors import NotTraceable
from pullback.trace.primitives import asarray, elementwise, loop_dtypes
from pullback.trace.table import implements
from pullback.trace.tracer import Tracer


def scalar_code(ufunc: np.ufunc, kinds: str, build: Callable[..., Any]) -> None:
    """Implements `ufunc` for dtypes of these kinds, with NumPy's own promotion."""

    @implements(ufunc)
    def apply(*operands: Any) -> Tracer:
        *inputs, result = loop_dtypes(ufunc, operands)
        if inputs[0].kind not in kinds:
            raise NotTraceable(f"numpy.{ufunc.__name__} cannot be traced for {inputs[0]}")
        return elementwise(build, *map(asarray, operands, inputs), dtype=result)


scalar_code(np.add, "fiu", operator.add)
scalar_code(np.subtract, "fiu", operator.sub)
scalar_code(np.multiply, "fiu", operator.mul)
scalar_code(np.negative, "fiu", operator.neg)
scalar_code(np.true_divide, "f", operator.truediv)
scalar_code(np.floor_divide, "i", operator.floordiv)
scalar_code(np.power, "f", expr.power)
scalar_code(np.less, "fi", operator.lt)
scalar_code(np.less_equal, "fi", operator.le)
scalar_code(np.greater, "fi", operator.gt)
scalar_code(np.greater_equal, "fi", operator.ge)
scalar_code(np.equal, "fiub", expr.Expr.eq)
scalar_code(np.not_equal, "fiub", expr.Expr.ne)
scalar_code(np.exp, "f", expr.exp)
scalar_code(np.log, "f", expr.log)
scalar_code(np.sin, "f", expr.sin)
scalar_code(np.cos, "f", expr.cos)
scalar_code(np.sqrt, "f", expr.sqrt)
scalar_code(np.tanh, "f", lambda x: expr.apply("math.tanh", x))
