"""Replacing `math` ops by calls to our own functions, each defined once per type."""

from collections.abc import Callable
from functools import partial

from mlir import ir

from pullback.dialect.fields import Callee
from pullback.dialect.value import Value
from pullback.passes.cpu.elementary import exponential, logarithm, trigonometric
from pullback.passes.cpu.target import target
from pullback.passes.declaration import Pass
from pullback.passes.ir import types
from pullback.passes.ir.control import branch
from pullback.passes.ir.expr import Expr, apply, emit, exprs, select
from pullback.passes.ir.functions import Symbols, advise, as_callee, call
from pullback.passes.ir.walk import before, constant_value, producer, replace, walk

FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "math.cos": trigonometric.cos,
    "math.erf": exponential.erf,
    "math.exp": exponential.exp,
    "math.expm1": exponential.expm1,
    "math.log": logarithm.log,
    "math.log1p": logarithm.log1p,
    "math.powf": logarithm.power,
    "math.sin": trigonometric.sin,
    "math.tanh": exponential.tanh,
}
OUT_OF_LINE = "pullback.out_of_line"  # on an op whose function is not worth inlining


class ExpandElementary(Pass, flag="ad-expand-elementary"):
    """Computes exp, expm1, log, log1p, tanh, sin, cos, erf and pow by polynomials.

    A scalar and a lane of a vector get the same bits. Small constant powers are multiplied out.
    """

    def run(self, module: ir.Operation) -> None:
        definitions = _Instances(Symbols(module))
        for op in walk(module):
            if (op.name in FUNCTIONS or op.name == "math.fpowi") and _is_handled(op.result.type):
                with before(op):
                    result = _multiplied_out(op)
                    if result is None and op.name in FUNCTIONS and target().has_fma:
                        result = definitions.evaluate(op)
                if result is not None:
                    replace(op, [result])


def _is_handled(type: ir.Type) -> bool:
    return not types.is_tensor(type) and types.rank(type) <= 1 and types.width(type) <= 64


def _widened(x: Value) -> Expr:
    return Expr(x).astype(types.element(types.widened(x.type)))


def _multiplied_out(op: ir.Operation) -> Expr | None:
    if len(op.operands) != 2:
        return None
    base, exponent = op.operands
    if (splat := producer(exponent, "vector.broadcast")) is not None:
        exponent = splat.operands[0]
    if (number := constant_value(exponent)) is None:
        return None
    result = logarithm.constant_power(_widened(base), number)
    return None if result is None else result.astype(types.element(base.type))


class _Instances:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._callees: dict[tuple[str, ir.Type], Callee] = {}

    def evaluate(self, op: ir.Operation) -> Expr:
        name, operands = op.name, exprs(op.operands)
        wide = [_widened(operand) for operand in operands]
        build = FUNCTIONS[name]
        if name in ("math.sin", "math.cos"):
            build = partial(self._over_whole_range, name)
        result = self._call(name, build, wide, "alwaysinline")
        if OUT_OF_LINE in op.attributes:
            result.owner.attributes["no_inline"] = ir.UnitAttr.get()
        return result.astype(operands[0].element)

    def _over_whole_range(self, name: str, x: Expr) -> Expr:
        """Leaves huge arguments to the C library, out of line."""
        result, is_huge = FUNCTIONS[name](x), trigonometric.is_beyond_limit(x)
        any_huge = is_huge
        if x.rank:
            kind = ir.Attribute.parse("#vector.kind<or>")
            any_huge = emit("vector.reduction", types.boolean(), [is_huge], kind=kind)

        def repaired() -> list[Value]:
            exact = self._call(f"{name}.huge", partial(apply, name), [x], "noinline")
            return [select(is_huge, exact, result)]

        return branch(any_huge, repaired, lambda: [result])[0]

    def _call(
        self, name: str, build: Callable[..., Expr], operands: list[Expr], inlining: str
    ) -> Expr:
        type = operands[0].type
        if (name, type) not in self._callees:
            suffix = "x".join(map(str, [*types.static_shape(type), types.element(type)]))
            symbol = self._symbols.fresh(f"pullback.{name.removeprefix('math.')}.{suffix}")
            function = self._symbols.define(symbol, [type] * len(operands), lambda x: [build(*x)])
            advise(function, inlining)
            self._callees[name, type] = as_callee(function)
        return call(self._callees[name, type], operands)[0]
