"""The space that the derivatives of a value live in: their type, their zero and their sum."""

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders.arrays import accumulate, convert
from pullback.passes.builders.tensors import full
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, constant
from pullback.passes.ir.slices import cast


def derivative_type(primal: Value) -> ir.Type:
    """Derivatives of f16 and bf16 values are f32, so that their sums stay accurate."""
    return types.widened(primal.type)


def derivative_element(primal: Value) -> ir.Type:
    return types.element(derivative_type(primal))


def zero_derivative(primal: Value, zero: float = 0) -> Expr:
    if types.is_tensor(primal.type):
        return full(shape(primal), zero, derivative_element(primal))
    return constant(zero, derivative_type(primal))


def as_type(derivative: Value, type: ir.Type) -> Expr:
    """The same numbers, with the element type and the static sizes of `type`."""
    if types.is_tensor(type):
        return cast(convert(derivative, types.element(type)), type)
    return Expr(derivative).astype(types.element(type))


def conform(derivative: Value, primal: Value) -> Expr:
    """`derivative` in the one type that the derivatives of `primal` have."""
    type = derivative_type(primal)
    found = types.static_shape(derivative.type)
    assert len(found) == types.rank(type), f"a derivative of type {derivative.type} for {type}"
    return as_type(derivative, type)


def add(total: Expr, term: Value) -> Expr:
    """The sum, in the type and the buffer of `total`."""
    term = as_type(term, total.type)
    return accumulate(total, term) if types.is_tensor(total.type) else total + term
