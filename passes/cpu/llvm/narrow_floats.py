"""Narrow floats. f16 and bf16 are for storage: sums and conversions go through f32."""

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders.arrays import convert
from pullback.passes.builders.generics import generic
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.expr import Expr, apply, emit, exprs, is_nan, select
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.walk import attribute, before, producer, replace, users, walk

_ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")


def _is_narrow(type: ir.Type) -> bool:
    return isinstance(types.element(type), ir.F16Type | ir.BF16Type)


def accumulate_in_f32(module: ir.Operation) -> None:
    for op in reversed([op for op in walk(module) if op.name in traits.LINALG]):
        if any(_is_narrow(result.type) for result in op.results) and Structured.matches(op):
            view = Structured(op)
            if sums := [k for k in range(len(view.outs)) if _is_narrow_sum(view, k)]:
                with before(op):
                    replace(op, _widened(view, sums))


def _is_narrow_sum(view: Structured, k: int) -> bool:
    accumulator, step = view.accumulators[k], producer(view.yielded[k])
    return (
        _is_narrow(accumulator.type)
        and bool(view.reduced(view.outs[k]))
        and step is not None
        and step.name in ("arith.addf", "arith.subf", "arith.mulf")
        and users(accumulator) == [step]
        and len(users(step.result)) == 1
    )


def _widened(view: Structured, sums: list[int]) -> list[Expr]:
    wide = types.f32()

    def build(elements: list[Expr]) -> list[Expr]:
        def widen(value: Value) -> Expr:
            if value in view.accumulators:
                return elements[view.arguments.index(Expr(value))]
            if (product := producer(value, "arith.mulf")) is not None:
                a, b = (Expr(mapping[factor]).astype(wide) for factor in product.operands)
                return a * b
            return Expr(mapping[value]).astype(wide)

        mapping = Mapping()
        view.replay(
            mapping, [x.astype(old.type) for x, old in zip(elements, view.arguments, strict=True)]
        )
        results = mapping.all(view.yielded)
        for k in sums:
            step = producer(view.yielded[k])
            assert step is not None
            results[k] = apply(step.name, *map(widen, step.operands))
        return results

    outs = [
        out.on(convert(out.value, wide)) if k in sums else out for k, out in enumerate(view.outs)
    ]
    results = generic(view.sizes(), view.ins, outs, build)
    return [convert(new, old.element) for new, old in zip(results, view.results, strict=True)]


def round_as_told(op: ir.Operation) -> list[Expr] | None:
    """An `arith.truncf` with a rounding mode, which LLVM takes as a promise and not as an order."""
    if (stored := attribute(op, "roundingmode")) is None:
        return None
    wide, narrow = Expr(op.operands[0]), types.element(op.result.type)
    nearest = wide.astype(narrow)
    back, bits = nearest.astype(wide.element), nearest.bitcast(types.integer(types.width(narrow)))
    inner = select(abs(back) > abs(wide), bits - 1, bits)
    outer = select(abs(back) < abs(wide), bits + 1, bits)
    inward, outward = inner.bitcast(narrow), outer.bitcast(narrow)
    match _ROUNDING_MODES[stored.value]:
        case "downward":
            return [select(wide < 0, outward, inward)]
        case "upward":
            return [select(wide < 0, inward, outward)]
        case "toward_zero":
            return [inward]
        case "to_nearest_away":
            is_tie = (wide - inward.astype(wide.element)).eq(outward.astype(wide.element) - wide)
            return [select(is_tie, outward, nearest)]
    return [nearest]


def convert_through_f32(conversions: list[ir.Operation]) -> None:
    """Splits conversions that LLVM would leave to a support library, which a host may lack."""
    for op in conversions:
        (source,), result = exprs(op.operands), op.result.type
        ends = (source.element, types.element(result))
        if any(map(_is_narrow, ends)) and types.f32() not in ends:
            with before(op):
                replace(op, [_converted(op.name, source, result)])


def _converted(name: str, source: Expr, result: ir.Type) -> Expr:
    if _is_narrow(source.type):
        return emit(name, result, [source.astype(types.f32())])
    if name != "arith.truncf":
        source = emit(name, types.with_element(result, types.f64()), [source])
    return _rounded_to_odd(source).astype(types.element(result))


def _rounded_to_odd(wide: Expr) -> Expr:
    """An f32 whose last bit says whether it is inexact, so that rounding twice does no harm."""
    nearest = wide.astype(types.f32())
    back, bits = nearest.astype(wide.element), nearest.bitcast(types.integer(32))
    toward_zero = select(abs(back) > abs(wide), bits - 1, bits)
    return select((back < wide) | (back > wide), toward_zero | 1, bits).bitcast(types.f32())


def define_bf16_rounding(symbols: Symbols) -> None:
    """LLVM calls this wherever a bf16 waits in a register, and only recent libgcc has it."""

    def rounded(arguments: list[Expr]) -> list[Value]:
        bits = arguments[0].bitcast(types.integer(32))
        nearest = select(is_nan(arguments[0]), bits | 0x400000, bits + 0x7FFF + ((bits >> 16) & 1))
        return [
            (nearest >> 16).astype(types.integer(16)).bitcast(ir.F16Type.get())
        ]  # same register

    function = symbols.define("__truncsfbf2", [types.f32()], rounded, private=False)
    function.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<weak>")


def fence_bf16_bits(module: ir.Operation) -> None:
    """Reads the bits of a bf16 through an f16, in a module of the LLVM dialect.

    LLVM aborts on a cast from bf16 to an integer of which only the sign matters. It never sees
    the cast of a load that has no other use, as instcombine loads an integer instead.
    """
    half = ir.F16Type.get()
    for op in walk(module):
        if op.name != "llvm.bitcast" or not isinstance(op.operands[0].type, ir.BF16Type):
            continue
        source = op.operands[0]
        if not (producer(source, "llvm.load") and len(users(source)) == 1):
            with before(op):
                op.operands[0] = emit(
                    "llvm.call_intrinsic",
                    half,
                    [emit("llvm.bitcast", half, [source])],
                    intrin=ir.StringAttr.get("llvm.arithmetic.fence"),
                    operandSegmentSizes=ir.DenseI32ArrayAttr.get([1, 0]),
                    op_bundle_sizes=ir.DenseI32ArrayAttr.get([]),
                )
