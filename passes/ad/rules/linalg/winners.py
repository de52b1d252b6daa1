"""Which elements a max or min reduction sends its derivative to."""

from pullback.dialect import traits
from pullback.passes.ad.rules.linalg.kinds import Extremum
from pullback.passes.ad.rules.linalg.replay import BodyReplay, Point
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders import tensors
from pullback.passes.builders.arrays import elementwise
from pullback.passes.builders.generics import generic
from pullback.passes.ir import types
from pullback.passes.ir.access import Access, loops_in
from pullback.passes.ir.expr import Expr, apply, as_index, is_nan, maximum, minimum, select
from pullback.passes.ir.walk import attribute, producer

_NOWHERE = 2**31 - 1


class Winners:
    """Ties share evenly, except that a window picks its first, and an index picks its own.

    The initial value competes only if it is active: otherwise it is the identity, or a bound.
    """

    def __init__(
        self, replay: BodyReplay, result: int, kind: Extremum, *, init_competes: bool
    ) -> None:
        op = replay.op
        self.kind, self.replay, self.out = kind, replay, op.outs[result]
        self.reduced = op.reduced(self.out)
        self.candidates, self.best = self._compared(result)
        self.extras = [self.candidates, self.best]
        self.index: Access | None = None
        self.first: Access | None = None
        self.count: Expr | None = None

        counter = types.integer(32)
        self.init_wins: Expr | None = None
        if init_competes:
            operands = (self.out.value, self.best.value)
            self.init_wins = elementwise(Expr.eq, *operands, element=types.boolean())

        def start(tied: int, otherwise: int) -> Access:
            if self.init_wins is None:
                return self.out.on(tensors.full(shape(self.out.value), otherwise, counter))
            choose = lambda wins: select(wins, as_index(tied).astype(counter), otherwise)  # noqa: E731
            return self.out.on(elementwise(choose, self.init_wins, element=counter))

        if kind.index is not None:
            self.index = self.out.on(op.results[kind.index[0]])
            self.extras.append(self.index)
        if kind.index is None and self._is_window():
            first = replay.generic(
                self.extras,
                start(-1, _NOWHERE),
                lambda point, so_far: minimum(
                    so_far, select(self.wins(point), self._rank(point), _NOWHERE)
                ),
            )
            self.first = self.out.on(first)
            self.extras.append(self.first)
        elif init_competes or not self._index_is_unique():
            self.count = replay.generic(
                self.extras, start(1, 0), lambda point, n: n + self.wins(point).astype(counter)
            )

    def wins(self, point: Point) -> Expr:
        """Whether the element at `point` gets a share."""
        if self.first is not None:
            return self._rank(point).eq(point.at(self.first))
        x, best = point.at(self.candidates), point.at(self.best)
        if self.index is not None and self.kind.index is not None:
            beaten = x < best if self.kind.is_max else x > best
            return point[self.kind.index[1]].eq(point.at(self.index)) & ~beaten
        passes_over_nan = self.kind.combiner.name in traits.SKIPS_NAN
        return x.eq(best) | (is_nan(x) & is_nan(best) if passes_over_nan else is_nan(x))

    def share(self, derivative: Expr) -> Expr:
        """A derivative of the result's shape, divided by the number of winners."""
        if self.count is None:
            return derivative
        return elementwise(lambda d, n: d / maximum(n, 1).astype(d.type), derivative, self.count)

    def of_init(self, derivative: Expr, zero: float = 0) -> Expr:
        """A derivative of the result's shape, where the initial value is a winner."""
        assert self.init_wins is not None
        return elementwise(lambda d, wins: select(wins, d, zero), derivative, self.init_wins)

    def _compared(self, result: int) -> tuple[Access, Access]:
        """The candidates as they are stored, and the best of exactly those bits."""
        op, candidate = self.replay.op, self.kind.candidate
        if candidate in op.arguments[: len(op.ins)]:
            stored = op.ins[op.arguments.index(Expr(candidate))]
            return stored.on(stored.value), self.out.on(op.results[result])
        # A recomputed candidate may round otherwise, so the reduction is done again on a copy.
        whole = Access.whole(tensors.empty(self.replay.sizes, candidate.type))
        copy = whole.on(self.replay.generic([], whole, lambda point, _: point[candidate]))
        combine = lambda args: [apply(self.kind.combiner.name, *args)]  # noqa: E731
        return copy, self.out.on(generic(self.replay.sizes, [copy], [self.out], combine)[0])

    def _is_window(self) -> bool:
        moves = (loops_in(index) for access in self.replay.op.ins for index in access.indices)
        return any(len(loops) > 1 and not loops.isdisjoint(self.reduced) for loops in moves)

    def _rank(self, point: Point) -> Expr:
        """The place of the current element in the order of the reduction."""
        rank = as_index(0)
        for loop in self.reduced:
            rank = rank * self.replay.sizes[loop] + point.position(loop)
        return rank.astype(types.integer(32))

    def _index_is_unique(self) -> bool:
        """Whether the index is the position along the one reduced loop."""
        if self.kind.index is None or len(self.reduced) != 1:
            return False
        value = self.kind.index[1]
        if (cast := producer(value, "arith.index_cast")) and types.width(value.type) >= 32:
            value = cast.operands[0]
        source = producer(value, "linalg.index")
        return source is not None and attribute(source, "dim").value == self.reduced[0]
