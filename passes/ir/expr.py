"""Arithmetic on IR values with Python's operators. Ops go to the current insertion point."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from mlir import ir

from pullback.dialect.errors import Place, Unsupported
from pullback.dialect.value import Value
from pullback.passes.ir import types

Like: TypeAlias = Value | int | float

PREDICATES = {
    "arith.cmpf": (
        *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
        *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
    ),
    "arith.cmpi": ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"),
}
Binary = Callable[["Expr", Like], "Expr"]


def _arithmetic(on_floats: str, on_integers: str) -> tuple[Binary, Binary]:
    def forward(a: "Expr", b: Like) -> "Expr":
        if types.is_complex(a.type):
            return apply(f"complex.{on_floats.removesuffix('f')}", a, b)
        return apply(f"arith.{on_floats if types.is_float(a.type) else on_integers}", a, b)

    return forward, lambda b, a: forward(like(b, a), b)


def _comparison(on_floats: str, on_integers: str) -> Binary:
    return lambda a, b: compare(on_floats if types.is_float(a.type) else on_integers, a, b)


class Expr(Value):
    """A scalar, vector or tensor value whose operators build ops, elementwise.

    Integers are signed, and a Python number takes the other operand's type. `==` stays
    identity, so that an Expr is the same dict key as its value: compare with `eq` and `ne`.
    """

    __add__, __radd__ = _arithmetic("addf", "addi")
    __sub__, __rsub__ = _arithmetic("subf", "subi")
    __mul__, __rmul__ = _arithmetic("mulf", "muli")
    __truediv__, __rtruediv__ = _arithmetic("divf", "divsi")
    __mod__, __rmod__ = _arithmetic("remf", "remsi")
    __floordiv__, __rfloordiv__ = _arithmetic("", "floordivsi")
    __and__, __rand__ = _arithmetic("", "andi")
    __or__, __ror__ = _arithmetic("", "ori")
    __xor__, __rxor__ = _arithmetic("", "xori")
    __lshift__, __rlshift__ = _arithmetic("", "shli")
    __rshift__, __rrshift__ = _arithmetic("", "shrsi")
    __lt__ = _comparison("olt", "slt")
    __le__ = _comparison("ole", "sle")
    __gt__ = _comparison("ogt", "sgt")
    __ge__ = _comparison("oge", "sge")
    eq = _comparison("oeq", "eq")
    ne = _comparison("une", "ne")

    def __neg__(self) -> "Expr":
        if types.is_complex(self.type):
            return apply("complex.neg", self)
        return apply("arith.negf", self) if types.is_float(self.type) else like(self, 0) - self

    def __invert__(self) -> "Expr":
        return self ^ -1

    def __abs__(self) -> "Expr":
        return apply("math.absf" if types.is_float(self.type) else "math.absi", self)

    def __bool__(self) -> bool:
        raise TypeError(
            "an IR value has no truth value while the IR is being built; choose with plugin.select"
        )

    @property
    def element(self) -> ir.Type:
        return types.element(self.type)

    @property
    def rank(self) -> int:
        return types.rank(self.type)

    def astype(self, scalar: ir.Type) -> "Expr":
        """Converts each element by value. `i1` counts as 0 or 1."""
        source, result = self.element, types.with_element(self.type, scalar)
        if source == scalar:
            return self
        floats = types.is_float(source), types.is_float(scalar)
        narrow, wide = types.width(source), types.width(scalar)
        if types.index() in (source, scalar):
            if any(floats) or narrow == 1:
                return self.astype(types.integer(64)).astype(scalar)
            name = "index_cast"
        elif all(floats):
            if narrow == wide:
                return self.astype(types.f32()).astype(scalar)
            name = "extf" if narrow < wide else "truncf"
        elif any(floats):
            name = "fptosi" if floats[0] else "uitofp" if narrow == 1 else "sitofp"
        else:
            name = "trunci" if narrow > wide else "extui" if narrow == 1 else "extsi"
        return emit(f"arith.{name}", result, [self])

    def bitcast(self, scalar: ir.Type) -> "Expr":
        return emit("arith.bitcast", types.with_element(self.type, scalar), [self])


Size: TypeAlias = int | Expr


def create(
    name: str,
    results: Sequence[ir.Type] = (),
    operands: Sequence[Value] = (),
    *,
    regions: int = 0,
    **attributes: Any,
) -> ir.Operation:
    return ir.Operation.create(name, results, operands, attributes, regions=regions).operation


def emit(name: str, result: ir.Type, operands: Sequence[Value] = (), **attributes: Any) -> Expr:
    """Builds an op with one result."""
    return Expr(ir.Operation.create(name, [result], operands, attributes).result)


def exprs(values: Any) -> list[Expr]:
    """Wraps a sequence of values: a list, or an op's operands or results."""
    return [Expr(value) for value in values]


def integer_attribute(value: int, width: int = 64) -> ir.Attribute:
    return ir.IntegerAttr.get(types.integer(width), value)


def constant(value: int | float, type: ir.Type) -> Expr:
    """A scalar, or a splat of a static shape."""
    scalar = types.element(type)
    stored: ir.Attribute
    if types.is_float(scalar):
        stored = ir.FloatAttr.get(scalar, float(value))
    elif isinstance(type, ir.ComplexType):
        parts = [ir.FloatAttr.get(type.element_type, float(x)) for x in (value.real, value.imag)]
        return emit("complex.constant", type, value=ir.ArrayAttr.get(parts))
    elif not types.is_integer(scalar) or not math.isfinite(value):
        place = Place.of(ir.Location.current or ir.Location.unknown())
        raise Unsupported(f"this op needs the number {value}, which {scalar} cannot hold", place)
    else:
        half = 1 << (types.width(scalar) - 1)
        stored = ir.IntegerAttr.get(scalar, (int(value) + half) % (2 * half) - half)
    if isinstance(type, ir.ShapedType):
        stored = ir.DenseElementsAttr.get_splat(type, stored)
    return emit("arith.constant", type, value=stored)


def as_index(size: Value | int) -> Expr:
    if isinstance(size, ir.Value):
        return Expr(size).astype(types.index())
    return constant(size, types.index())


def like(model: Value, value: Like) -> Expr:
    """`value` itself if it is in the IR, else a constant with the type and shape of `model`."""
    if isinstance(value, ir.Value):
        return Expr(value)
    type, shape = model.type, types.static_shape(model.type)
    if None not in shape:
        return constant(value, type)
    sizes = [
        emit("tensor.dim", types.index(), [model, as_index(axis)])
        for axis, size in enumerate(shape)
        if size is None
    ]
    return emit("tensor.splat", type, [constant(value, types.element(type)), *sizes])


def _unify(operands: Sequence[Like]) -> list[Expr]:
    model = next(operand for operand in operands if isinstance(operand, ir.Value))
    return [like(model, operand) for operand in operands]


def apply(name: str, *operands: Like) -> Expr:
    """Builds an elementwise op whose result has the type of its first operand."""
    values = _unify(operands)
    return emit(name, values[0].type, values)


def compare(predicate: str, a: Like, b: Like) -> Expr:
    """Builds `arith.cmpf` or `arith.cmpi`, with the predicate as the IR spells it."""
    values = _unify([a, b])
    type = values[0].type
    if types.is_complex(type):
        return emit({"eq": "complex.eq", "ne": "complex.neq"}[predicate], types.boolean(), values)
    name = "arith.cmpf" if types.is_float(type) else "arith.cmpi"
    result = types.with_element(type, types.boolean())
    return emit(
        name, result, values, predicate=integer_attribute(PREDICATES[name].index(predicate))
    )


def predicate(op: ir.Operation) -> str:
    """The predicate of an `arith.cmpf` or `arith.cmpi`, as `compare` takes it."""
    return PREDICATES[op.name][ir.IntegerAttr(op.attributes["predicate"]).value]


def select(condition: Value, a: Like, b: Like) -> Expr:
    values = _unify([a, b])
    return emit("arith.select", values[0].type, [condition, *values])


def is_nan(x: Value) -> Expr:
    return compare("uno", x, x)


def maximum(a: Like, b: Like) -> Expr:
    """The larger operand. A NaN propagates."""
    x, y = _unify([a, b])
    return apply("arith.maximumf" if types.is_float(x.type) else "arith.maxsi", x, y)


def minimum(a: Like, b: Like) -> Expr:
    """The smaller operand. A NaN propagates."""
    x, y = _unify([a, b])
    return apply("arith.minimumf" if types.is_float(x.type) else "arith.minsi", x, y)


def check(condition: Value, message: str, kind: str | None = None) -> None:
    """Makes a false `condition` a run-time error.

    `kind` picks its class. It is a `Status` in lower case, such as "index" or "shape".
    """
    op = create("cf.assert", [], [condition], msg=ir.StringAttr.get(message))
    if kind:
        op.attributes["pullback.error"] = ir.StringAttr.get(kind)


def _function(name: str) -> Callable[..., Expr]:
    return lambda *operands: apply(f"math.{name}", *operands)


copysign = _function("copysign")
cos = _function("cos")
cosh = _function("cosh")
exp = _function("exp")
floor = _function("floor")
fma = _function("fma")
log = _function("log")
power = _function("powf")
rsqrt = _function("rsqrt")
sin = _function("sin")
sinh = _function("sinh")
sqrt = _function("sqrt")
