"""The real types and values that stand for complex ones."""

import re
from collections.abc import Iterable, Sequence

from mlir import ir

from pullback.passes.analysis.shapes import shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.builders.generics import loop_index
from pullback.passes.ir import types
from pullback.passes.ir.access import Access
from pullback.passes.ir.expr import Expr, emit, select
from pullback.passes.ir.slices import Slice, cast


def is_split(type: ir.Type) -> bool:
    """Whether values of this type become two. Buffers keep their complex elements."""
    is_value = types.is_tensor(type) or not isinstance(type, ir.ShapedType)
    return is_value and types.is_complex(type)


def part_types(whole: Iterable[ir.Type]) -> list[ir.Type]:
    """Each complex type becomes that of its real part, and then that of its imaginary part."""
    found: list[ir.Type] = []
    for type in whole:
        if isinstance(type, ir.FunctionType):
            found.append(ir.FunctionType.get(part_types(type.inputs), part_types(type.results)))
        elif is_split(type):
            found += [types.with_element(type, types.part(type))] * 2
        else:
            found.append(type)
    return found


def part_positions(whole: Sequence[ir.Type], chosen: Iterable[int]) -> tuple[int, ...]:
    """Where the parts of the `chosen` types stand among `part_types(whole)`."""
    owners = [k for k, type in enumerate(whole) for _ in range(1 + is_split(type))]
    return tuple(at for k in chosen for at, owner in enumerate(owners) if owner == k)


def taken_apart(value: Expr) -> list[Expr]:
    part = types.part(value.type)
    return [
        arrays.elementwise(lambda z, name=name: emit(name, part, [z]), value, element=part)
        for name in ("complex.re", "complex.im")
    ]


def joined(parts: Sequence[Expr], type: ir.Type) -> Expr:
    whole = types.element(type)
    value = arrays.elementwise(lambda *x: emit("complex.create", whole, x), *parts, element=whole)
    return cast(value, type) if types.is_tensor(type) else value


def interleaved_type(type: ir.Type) -> ir.Type:
    """The real tensor with the memory layout of a complex type: a last axis holds both parts."""
    if not is_split(type):
        return type
    return types.tensor([*types.static_shape(type), 2], types.part(type))


def interleaved(parts: Sequence[Expr], type: ir.Type) -> Expr:
    real, rank = parts[0], parts[0].rank
    if not types.is_tensor(real.type):
        return tensors.from_elements(parts, [2])
    ins = [Access.whole(part) for part in parts]
    both = arrays.compute(
        [*shape(real), 2], real.element, ins, lambda a, b: select(loop_index(rank).eq(0), a, b)
    )
    return cast(both, interleaved_type(type))


def deinterleaved(value: Expr, type: ir.Type) -> list[Expr]:
    if not types.is_tensor(type):
        return [tensors.extract(value, [k]) for k in (0, 1)]
    sizes = shape(value)
    found = [Slice.at({value.rank - 1: k}, sizes).extract(value) for k in (0, 1)]
    return [*map(cast, found, part_types([type]))]


def constant_parts(stored: ir.Attribute, type: ir.Type) -> list[Expr]:
    """The parts of `dense<...>`. The bindings cannot read complex elements, but MLIR can."""
    elements = str(stored).rpartition(" : ")[0]
    if splat := re.fullmatch(r"dense<\((.*),(.*)\)>", elements):
        part = part_types([type])[0]
        numbers = (ir.Attribute.parse(f"dense<{x}> : {part}") for x in splat.groups())
        return [emit("arith.constant", part, value=number) for number in numbers]
    nested, both = elements.replace("(", "[").replace(")", "]"), interleaved_type(type)
    value = ir.Attribute.parse(f"{nested} : {both}")
    return deinterleaved(emit("arith.constant", both, value=value), type)
