"""Building a check, unless it is proved or has been made, and as far out as it can go."""

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.analysis.linear import Linear
from pullback.passes.analysis.ranges import Ranges, Sum, build
from pullback.passes.ir import types
from pullback.passes.ir.control import Loop
from pullback.passes.ir.expr import Expr, as_index, check, compare
from pullback.passes.ir.walk import ancestors, attribute, constant_value, is_inside

# Within these, an index that is in bounds at both ends of a loop cannot have wrapped around.
_LONGEST_LOOP, _LARGEST_FACTOR = 2**42, 2**20


class Guard(Ranges):
    """Checks go in front of `op`, where the insertion point must be."""

    op: ir.Operation

    def __init__(self) -> None:
        super().__init__()
        self._made: dict[object, ir.Block] = {}

    def natural(self, size: Sum, message: str, kind: str = "shape") -> None:
        if not self.is_natural(size) and self._is_new(">=", size):
            check(build(size) >= 0, message, kind)

    def equal(self, a: Sum, b: Sum, message: str) -> None:
        if a != b and self._is_new("==", a - b):
            check(build(a).eq(build(b)), message, "shape")

    def within(self, index: Sum, size: Sum, message: str, *, unless: Expr | None = None) -> None:
        """Checks `0 <= index < size`."""
        if self.is_within(index, size):
            return
        if unless is not None:
            check(unless | _is_below(index, size), message, "index")
        elif self._is_new("<", index, size) and not self._hoist(index, size, message):
            check(_is_below(index, size), message, "index")

    def _is_new(self, relation: str, *sums: Sum) -> bool:
        key = relation, *((part.constant, frozenset(part.terms.items())) for part in sums)
        if (block := self._made.get(key)) is not None:
            around = (op for op in (self.op, *ancestors(self.op)) if op.parent is not None)
            if any(op.block == block for op in around):
                return False
        self._made[key] = self.op.block
        return True

    def _hoist(self, index: Sum, size: Sum, message: str) -> bool:
        """Checks the first and the last iteration of a loop that moves `index` in even steps."""
        parent = self.op.parent
        if parent is None or parent.name != "scf.for" or attribute(parent, "unsignedCmp"):
            return False
        loop = Loop(parent)
        moving = [atom for atom in (*index.terms, *size.terms) if is_inside(_value(atom), parent)]
        factor = index.terms.get(loop.induction, 0)
        if (
            len(moving) > bool(factor)
            or abs(factor) > _LARGEST_FACTOR
            or types.width(loop.start.type) < 32
            or (constant_value(loop.stride) or 0) <= 0
        ):
            return False
        with ir.InsertionPoint(parent):
            start, stop, stride = map(as_index, (loop.start, loop.stop, loop.stride))
            span = stop - start - 1
            first = build(index.substitute(loop.induction, Linear())) + start * factor
            last = first + (span - span % stride) * factor
            ends = compare("ult", first, build(size)) & compare("ult", last, build(size))
            if factor:
                ends &= compare("ult", span, _LONGEST_LOOP)
            check((stop <= start) | ends, message, "index")
        return True


def _is_below(index: Sum, size: Sum) -> Expr:
    return compare("ult", build(index), build(size))


def _value(atom: Value | tuple[Value, int]) -> Value:
    return atom[0] if isinstance(atom, tuple) else atom
