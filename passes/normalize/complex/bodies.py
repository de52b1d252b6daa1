"""Copying the body of a function, with each complex value as two real ones."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.composites import Gather, Scatter, ScatterAdd
from pullback.dialect.controls import Custom, Hook, OnceDifferentiable, StopGradient
from pullback.dialect.declaration import OPS
from pullback.dialect.fields import Callee
from pullback.dialect.python import Python
from pullback.dialect.value import Value
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders import arrays, tensors
from pullback.passes.builders.generics import generic
from pullback.passes.ir import types
from pullback.passes.ir.access import Access
from pullback.passes.ir.expr import Expr, constant, exprs
from pullback.passes.ir.slices import cast
from pullback.passes.ir.walk import (
    attribute,
    attributes,
    blocks,
    constant_value,
    ops,
    producer,
    terminator,
)
from pullback.passes.normalize.complex import parts
from pullback.passes.normalize.complex.arithmetic import FORMULAS, Complex, is_zero
from pullback.passes.normalize.complex.parts import is_split, part_positions, part_types

Parts = list[Expr]  # two for a complex value, and one for any other
Choice = Callable[[list[Any]], list[Any]]

# These treat every element alike, so they run once for each part.
_PART_BY_PART = traits.Trait(
    "tensor.* arith.select linalg.fill linalg.pack linalg.unpack ub.poison",
    "bufferization.alloc_tensor",
    *(op.name for op in (Gather, Scatter, ScatterAdd, StopGradient)),
)
# These only pass values on, so they pass both parts.
_PASSES_ON = traits.Trait(
    traits.CONTROL_FLOW,
    traits.CALL,
    "func.constant func.return scf.condition scf.execute_region scf.yield",
)
_SHORTEST_PRODUCT = 5  # a sum of fewer products is not worth four passes


def remapped(request: Any, type: ir.FunctionType) -> dict[str, Any]:
    """The options of a transform of a function of that `type`, for its parts."""
    inputs, results, changes = list(type.inputs), list(type.results), dict[str, Any]()
    for name in ("wrt", "sparse"):
        if chosen := getattr(request, name, None):
            changes[name] = part_positions(inputs, chosen)
    for name in ("aux", "saved"):
        if count := getattr(request, name, 0):
            changes[name] = len(part_types(results[-count:]))
    if axes := getattr(request, "in_axes", None):
        pairs = zip(axes, inputs, strict=True)
        changes["in_axes"] = tuple(axis for axis, input in pairs for _ in part_types([input]))
    return changes


class Copier:
    """Builds at the insertion point. `signatures` has the type that each function had."""

    def __init__(self, signatures: dict[str, ir.FunctionType]) -> None:
        self._signatures = signatures
        self._parts: dict[Value, Parts] = {}

    def region(self, source: ir.Region, target: ir.Region, choose: Choice | None = None) -> None:
        """Copies a region of one block, with both parts at either end or with one chosen."""
        for block in source.blocks:
            kinds = [x for type in block.arguments.types for x in _chosen(type, choose)]
            copy = target.blocks.append(*kinds, arg_locs=[source.owner.location] * len(kinds))
            arguments = exprs(copy.arguments)
            if choose:
                pairs = zip(block.arguments, arguments, strict=True)
                arguments = [new for old, new in pairs for _ in part_types([old.type])]
            with ir.InsertionPoint(copy):
                self._block(block, arguments)
                with (last := terminator(block)).location:
                    if choose or last.name in _PASSES_ON:
                        self._alike(last, choose)
                    else:
                        self._whole(last)

    def _block(self, block: ir.Block, arguments: Iterable[Expr]) -> None:
        self._bind(block.arguments, arguments)
        for op in ops(block)[:-1]:
            with op.location:
                self._bind(op.results, self._op(op))

    def _bind(self, values: Iterable[Value], found: Iterable[Expr]) -> None:
        remaining = iter(found)
        for value in values:
            self._parts[value] = [next(remaining) for _ in range(1 + is_split(value.type))]

    def _flat(self, values: Iterable[Value]) -> list[Expr]:
        return [part for value in values for part in self._parts[value]]

    def _op(self, op: ir.Operation) -> Sequence[Expr]:
        name = op.name
        if name == Python.name or _calls_python(op) or name == Hook.name:
            return self._interleaved(op)
        if name in OPS and name in traits.NAMES_FUNCTIONS:
            return self._request(op)
        if name in _PASSES_ON:
            return self._alike(op)
        if name != "linalg.fill" and Structured.matches(op) and len(op.results):
            return self._structured(Structured(op))
        inside = (x for block in blocks(op) for x in block.arguments)
        if not any(is_split(value.type) for value in (*op.operands, *op.results, *inside)):
            return self._alike(op)
        if name in FORMULAS:
            given = [self._parts[operand] for operand in op.operands]
            found = FORMULAS[name](*(Complex(*x) if len(x) == 2 else x[0] for x in given))
            return [found.re, found.im] if isinstance(found, Complex) else [found]
        if name == "complex.constant":
            return [constant(x.value, types.part(op.result.type)) for x in attribute(op, "value")]
        if name == "arith.constant" and isinstance(attribute(op, "value"), ir.DenseElementsAttr):
            return parts.constant_parts(attribute(op, "value"), op.result.type)
        if name == OnceDifferentiable.name:
            value, *sources = op.operands
            marks = (OnceDifferentiable(x, self._flat(sources)) for x in self._parts[value])
            return [Expr(mark.emit().result) for mark in marks]
        if name in _PART_BY_PART:
            count = 1 + any(map(is_split, op.results.types))
            copies = [self._alike(op, lambda x, k=k: [x[k % len(x)]]) for k in range(count)]  # type: ignore[misc]
            return [part for both in zip(*copies, strict=True) for part in both]
        return self._whole(op)

    def _alike(self, op: ir.Operation, choose: Choice | None = None) -> list[Expr]:
        """The same op, on both parts of each value or on the chosen one."""
        operands = [x for value in op.operands for x in (choose or list)(self._parts[value])]
        results = [x for type in op.results.types for x in _chosen(type, choose)]
        return self._built(op, results, operands, choose)

    def _built(
        self, op: ir.Operation, results: list[ir.Type], operands: list[Expr], choose: Choice | None
    ) -> list[Expr]:
        copy = ir.Operation.create(
            op.name, results, operands, attributes(op), regions=len(op.regions)
        )
        for source, target in zip(op.regions, copy.regions, strict=True):
            self.region(source, target, choose)
        return exprs(copy.results)

    def _whole(self, op: ir.Operation) -> list[Expr]:
        """An op that we know nothing of keeps its complex values, for a later pass to refuse."""
        operands = [self._joined(value, parts.joined) for value in op.operands]
        copy = ir.Operation.create(
            op.name, list(op.results.types), operands, attributes(op), regions=len(op.regions)
        )
        for source, target in zip(op.regions, copy.regions, strict=True):
            for block in source.blocks:
                places = [op.location] * len(block.arguments)
                whole = target.blocks.append(*block.arguments.types, arg_locs=places)
                with ir.InsertionPoint(whole):
                    self._block(block, _taken_apart(whole.arguments))
                    self._whole(terminator(block))
        return _taken_apart(copy.results)

    def _joined(self, value: Value, join: Callable[[Parts, ir.Type], Expr]) -> Expr:
        found = self._parts[value]
        return join(found, value.type) if len(found) == 2 else found[0]

    def _interleaved(self, op: ir.Operation) -> list[Expr]:
        """Python gets one array for a complex value, in NumPy's layout."""
        if op.name == Python.name:
            python = Python.read(op)
            sides = python.type.inputs, python.type.results
            inputs, results = ([*map(parts.interleaved_type, side)] for side in sides)
            return exprs(replace(python, type=ir.FunctionType.get(inputs, results)).emit().results)
        operands = [self._joined(value, parts.interleaved) for value in op.operands]
        found = self._built(op, [*map(parts.interleaved_type, op.results.types)], operands, None)
        return [
            part
            for value, type in zip(found, op.results.types, strict=True)
            for part in (parts.deinterleaved(value, type) if is_split(type) else [value])
        ]

    def _request(self, op: ir.Operation) -> list[Expr]:
        request: Any = OPS[op.name].read(op)  # its functions have their new types already
        subject: Callee = request.forward if isinstance(request, Custom) else request.of
        changes = remapped(request, self._signatures.get(subject.name, subject.type))
        return exprs(replace(request, **changes).emit().results)

    def _structured(self, op: Structured) -> list[Expr]:
        ins, outs = (
            [[x.on(part) for part in self._parts[x.value]] for x in side]
            for side in (op.ins, op.outs)
        )
        sizes = [0] * op.loops  # never read, since the operands pin every loop
        if _is_long_product(op):
            return _product(sizes, ins[0], ins[1], outs[0])
        flat_ins, flat_outs = ([x for both in side for x in both] for side in (ins, outs))
        zeros: list[bool] = []

        def build(elements: list[Expr]) -> list[Expr]:
            known = [is_zero(x.value) and len(both) == 2 for both in ins for x in both]
            for k in (k for k, is_known in enumerate(known) if is_known):
                elements[k] = constant(0, elements[k].type)
            self._block(op.body, elements)
            found = self._flat(op.yielded)
            zeros.extend(_is_positive_zero(x) for x in found)
            return found

        results = generic(sizes, flat_ins, flat_outs, build)
        filled = [
            op.covers(x) and is_split(x.value.type) for x in op.outs for _ in self._parts[x.value]
        ]
        return [
            cast(tensors.zeros_like(out.value), y.type) if is_zero and is_filled else y
            for y, out, is_zero, is_filled in zip(results, flat_outs, zeros, filled, strict=True)
        ]


def _taken_apart(values: Iterable[Value]) -> list[Expr]:
    return [x for y in exprs(values) for x in (parts.taken_apart(y) if is_split(y.type) else [y])]


def _is_positive_zero(x: Expr) -> bool:
    return is_zero(x) and math.copysign(1, constant_value(x) or 0.0) > 0


def _chosen(type: ir.Type, choose: Choice | None) -> list[ir.Type]:
    return (choose or list)(part_types([type]))


def _calls_python(op: ir.Operation) -> bool:
    return op.name == "func.call_indirect" and producer(op.operands[0], Python.name) is not None


def _is_long_product(op: Structured) -> bool:
    """Whether `op` sums many products of two complex inputs, as a matmul does."""
    inside = ops(op.body)
    if [x.name for x in inside] != ["complex.mul", "complex.add", "linalg.yield"] or len(
        op.ins
    ) != 2:
        return False
    multiply, add, _ = inside
    sizes = op.static_sizes()
    length = math.prod(sizes[loop] or _SHORTEST_PRODUCT for loop in op.reduced(op.outs[0]))
    return (
        set(multiply.operands) == set(op.arguments[:2])
        and set(add.operands) == {multiply.result, *op.accumulators}
        and op.yielded == [add.result]
        and length >= _SHORTEST_PRODUCT
    )


def _product(sizes: list[int], a: list[Access], b: list[Access], out: list[Access]) -> list[Expr]:
    """Up to four real products, in the form that the matrix kernel takes."""

    def add(so_far: Access, x: Access, y: Access) -> Access:
        if is_zero(x.value) or is_zero(y.value):
            return so_far
        return so_far.on(generic(sizes, [x, y], [so_far], lambda e: [e[2] + e[0] * e[1]])[0])

    real = add(out[0], a[0], b[0])
    if not is_zero(a[1].value) and not is_zero(b[1].value):
        small, large = sorted([a[1], b[1]], key=lambda x: x.value.rank)
        real = add(real, small.on(arrays.elementwise(Expr.__neg__, small.value)), large)
    return [real.value, add(add(out[1], a[0], b[1]), a[1], b[0]).value]
