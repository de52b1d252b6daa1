"""What is known about integers before the program runs."""

import functools
import math
import operator
from typing import NamedTuple, TypeAlias

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.value import Value
from pullback.passes.analysis.extents import Axis, as_size, defined_as
from pullback.passes.analysis.linear import Linear, of_affine
from pullback.passes.analysis.shapes import earlier_size
from pullback.passes.analysis.structured import Structured
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, Size, as_index
from pullback.passes.ir.walk import (
    ancestors,
    attribute,
    constant_value,
    defining_block,
    position,
    producer,
)

Atom: TypeAlias = Value | Axis
Sum: TypeAlias = Linear[Atom]
MAX_SIZE = 2**56
_DEPTH_LIMIT, _PROOF_STEPS = 48, 12


def build(total: Sum) -> Expr:
    """A sum as an index, at the insertion point."""
    terms = (as_index(as_size(atom)) * factor for atom, factor in total.terms.items())
    return functools.reduce(operator.add, terms, as_index(total.constant))


class _Bounds(NamedTuple):
    """An atom's least and greatest value, and sums of older atoms that lie below and above it."""

    age: int
    least: int
    greatest: int
    below: list[Sum]
    above: list[Sum]


class Ranges:
    """Reads values as sums, and proves inequalities. What it returns holds where they are used."""

    def __init__(self) -> None:
        self._sums: dict[Value, Sum] = {}
        self._sizes: dict[tuple[Value, int], Sum] = {}
        self._bounds: dict[Atom, _Bounds] = {}
        self._depth = 0

    def of(self, value: Value | int) -> Sum:
        """A signed integer."""
        if isinstance(value, int):
            return Linear(value)
        if value not in self._sums:
            self._depth += 1
            found = self._read(value) if self._depth < _DEPTH_LIMIT else None
            self._depth -= 1
            self._sums[value] = (
                found if self._fits(found, value.type) and found else self._atom(value)
            )
        return self._sums[value]

    def size(self, tensor: Value, axis: int) -> Sum:
        if (static := types.static_shape(tensor.type)[axis]) is not None:
            return Linear(static)
        chain: list[Axis] = []
        origin: Axis | Size | None = Axis(tensor, axis)
        while isinstance(origin, tuple) and origin not in self._sizes:
            chain.append(origin)
            origin = earlier_size(*origin)
        if origin is None:
            found = self._bounded(chain[-1], 0, MAX_SIZE)
        else:
            found = self._sizes[origin] if isinstance(origin, tuple) else self.of(origin)
        self._sizes.update(dict.fromkeys(chain, found))
        return found

    def interval(self, total: Sum) -> tuple[int, int]:
        return total.interval(self._bounds[atom][1:3] for atom in total.terms)

    def is_natural(self, total: Sum, steps: int = _PROOF_STEPS) -> bool:
        """Whether `total >= 0` follows, by putting each atom at its worst, the youngest first."""
        if self.interval(total)[0] >= 0:
            return True
        if not total.terms or not steps:
            return False
        atom = max(total.terms, key=lambda atom: self._bounds[atom].age)
        bounds = self._bounds[atom]
        lower, upper = (
            [*bounds.below, Linear(bounds.least)],
            [*bounds.above, Linear(bounds.greatest)],
        )
        worst = lower if total.terms[atom] > 0 else upper
        return any(
            self.is_natural(total.substitute(atom, end), steps // 2) for end in worst[1:]
        ) or (self.is_natural(total.substitute(atom, worst[0]), steps - 1))

    def is_within(self, index: Sum, size: Sum) -> bool:
        return self.is_natural(index) and self.is_natural(size - index - 1)

    def _fits(self, total: Sum | None, type: ir.Type) -> bool:
        least, greatest = (-math.inf, math.inf) if total is None else self.interval(total)
        return _limits(type)[0] <= least and greatest <= _limits(type)[1]

    def _bounded(
        self,
        atom: Atom,
        least: int,
        greatest: int,
        *,
        below: list[Sum] | None = None,
        above: list[Sum] | None = None,
    ) -> Sum:
        least = max([least, *(self.interval(end)[0] for end in below or [])])
        greatest = min([greatest, *(self.interval(end)[1] for end in above or [])])
        self._bounds[atom] = _Bounds(len(self._bounds), least, greatest, below or [], above or [])
        return Linear(0, {atom: 1})

    def _atom(
        self, value: Value, below: list[Sum] | None = None, above: list[Sum] | None = None
    ) -> Sum:
        return self._bounded(value, *_limits(value.type), below=below, above=above)

    def _read(self, value: Value) -> Sum | None:
        if isinstance(value.type, ir.ShapedType) or not types.is_integer(value.type):
            return None
        if types.width(value.type) < 2:
            return None
        if (op := producer(value)) is None:
            return self._argument(value)
        name = op.name.removeprefix("arith.")
        if name == "constant":
            return Linear(int(constant_value(value) or 0))
        if name == "tensor.dim":
            return self.size(*asked) if isinstance(asked := defined_as(value), Axis) else None
        if name == "linalg.index":
            owner = next(parent for parent in ancestors(op) if parent.name in traits.LINALG)
            trips = self.loop_sizes(Structured(owner))[attribute(op, "dim").value]
            return self._atom(value, [Linear(0)], [trips - 1])
        if name == "affine.apply":
            map, operands = attribute(op, "map").value, [*(self.of(x) for x in op.operands)]
            return of_affine(map.results[0], operands[: map.n_dims], operands[map.n_dims :])
        if name in ("index_cast", "extsi", "trunci"):
            return self.of(op.operands[0]) if types.width(op.operands[0].type) > 1 else None
        if name == "select":
            ends = [end for arm in op.operands[1:] for end in self.interval(self.of(arm))]
            return self._bounded(value, min(ends), max(ends))
        if op.name in traits.ELEMENTWISE and len(op.operands) == 2 and len(op.results) == 1:
            return self._binary(name, value, *(self.of(operand) for operand in op.operands))
        return None

    def _binary(self, name: str, value: Value, a: Sum, b: Sum) -> Sum | None:
        (a_least, a_greatest), (b_least, b_greatest) = self.interval(a), self.interval(b)
        match name:
            case "addi":
                return a + b
            case "subi":
                return a - b
            case "muli":
                return a.times(b)
            case "minsi":
                return self._atom(value, [Linear(min(a_least, b_least))], [a, b])
            case "maxsi":
                return self._atom(value, [a, b], [Linear(max(a_greatest, b_greatest))])
            case "andi" if b_least >= 0:
                return self._atom(value, [Linear(0)], [b])
            # A divisor is never zero here, as that has been checked.
            case "remui" | "remsi" if b_least >= 0 and (name == "remui" or a_least >= 0):
                return self._atom(value, [Linear(0)], [b - 1])
            case "divui" | "divsi" | "floordivsi" if a_least >= 0 and b_least > 0:
                return self._bounded(value, a_least // b_greatest, a_greatest // b_least)
        return None

    def _argument(self, value: Value) -> Sum | None:
        loop = defining_block(value).owner.operation
        if loop.name != "scf.for" or position(value) or attribute(loop, "unsignedCmp") is not None:
            return None
        start, stop, stride = (self.of(bound) for bound in loop.operands[:3])
        last = stop - 1
        if not (start.terms or stop.terms or stride.terms) and stride.constant > 0:
            last -= (last.constant - start.constant) % stride.constant
        if not self._fits(last + stride, value.type):
            return None  # the counter may wrap around
        return self._atom(value, [start], [last])

    def loop_sizes(self, view: Structured) -> list[Sum]:
        """The trips of each loop, from the first operand that it indexes, as MLIR takes them."""
        found: dict[int, Sum] = {}
        for value, indices in view.operands:
            for axis, index in enumerate(indices):
                if isinstance(index, int) and index not in found:
                    found[index] = self.size(value, axis)
        return [found[loop] for loop in range(view.loops)]


def _limits(type: ir.Type) -> tuple[int, int]:
    half = 1 << (types.width(type) - 1)
    return -half, half - 1
