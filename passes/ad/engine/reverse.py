"""The reverse engine: walks ops backwards, and lets their rules accumulate cotangents."""

from collections.abc import Callable, Collection, Iterable, Sequence

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.composites import ScatterAdd
from pullback.dialect.value import Value
from pullback.passes.ad.engine import tapes
from pullback.passes.ad.engine.activity import Activity
from pullback.passes.ad.engine.cotangents import Cotangent, Dense, Rows, Zero
from pullback.passes.ad.engine.poles import Care, Cares, copied, find_cares
from pullback.passes.ad.engine.program import Workspace
from pullback.passes.ad.engine.registry import Mode, rules_for
from pullback.passes.ad.engine.spaces import (
    as_type,
    conform,
    derivative_element,
    zero_derivative,
)
from pullback.passes.ad.engine.sweeps import Reversed
from pullback.passes.analysis.shapes import dim, same_size, shape
from pullback.passes.builders import tensors
from pullback.passes.builders.arrays import convert, elementwise, reduce
from pullback.passes.builders.masks import DEAD, as_dead, as_live, is_dead
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.expr import Expr, as_index, check, constant, select


class Reverse:
    """The `ctx` of a reverse rule: the running cotangent of every active value."""

    def __init__(
        self,
        program: Workspace,
        active: Collection[Value],
        cares: Cares,
        cotangents: dict[Value, Cotangent] | None = None,
    ) -> None:
        self.program, self.active, self.cares = program, active, cares
        self.reversed: list[Reversed] = []
        self._cotangents = {} if cotangents is None else cotangents
        # The cotangents that a rule was given, if it does not keep the signs of zeros.
        self._given: Sequence[Expr | None] | None = None

    def is_active(self, value: Value) -> bool:
        """Whether `value` needs a cotangent. Rules build nothing for one that does not."""
        return value in self.active

    def is_signed(self, value: Value) -> bool:
        return Care.SIGNED in self.cares.get(value, Care.NONE)

    def zero(self, value: Value) -> float:
        """The cotangent of an element of `value` that nothing depends on."""
        return DEAD if self.is_signed(value) else 0

    def cotangent(self, value: Value) -> Cotangent:
        return self._cotangents.get(value) or Zero(value, self.zero(value))

    def set(self, value: Value, cotangent: Cotangent) -> None:
        self._cotangents[value] = cotangent

    def take(self, value: Value) -> Expr | None:
        """The finished cotangent of `value`, or None for zero."""
        found = self._cotangents.pop(value, None)
        return conform(found.value, value) if isinstance(found, Dense) else None

    def take_dense(self, value: Value) -> Expr:
        found = self.take(value)
        return zero_derivative(value, self.zero(value)) if found is None else found

    def seed(self, value: Value, cotangent: Expr) -> None:
        """Starts from a cotangent that the caller gives, whose zeros are dead."""
        self.accumulate(
            value, elementwise(as_dead, cotangent) if self.is_signed(value) else cotangent
        )

    def add(self, value: Value, term: Value | None) -> None:
        if term is not None and self._given is not None and self.is_signed(value):
            term = _signed_like(conform(term, value), self._given)
        self.accumulate(value, term)

    def accumulate(self, value: Value, term: Value | None) -> None:
        """`add`, for a term that is signed wherever it must be."""
        if term is not None and self.is_active(value):
            self.set(value, self.cotangent(value).add(Expr(term)))

    def update(self, value: Value, change: Callable[[Expr | None], Expr]) -> None:
        """Accumulates in place: `change` gets the cotangent so far, or None while that is zero."""
        if self.is_active(value):
            found = self.cotangent(value)
            if isinstance(found, Dense):
                self.set(value, Dense(as_type(change(found.value), found.value.type)))
            else:
                self.add(value, change(None))

    def update_dense(self, value: Value, change: Callable[[Expr], Expr]) -> None:
        zero = self.zero(value)
        self.update(
            value, lambda sums: change(zero_derivative(value, zero) if sums is None else sums)
        )

    def add_at(
        self, value: Value, updates: Expr, indices: Sequence[Value], axes: Sequence[int]
    ) -> None:
        """Adds slices at computed positions, as `ad.scatter_add` does."""
        found = self.cotangent(value)
        updates = convert(
            updates, found.value.element if isinstance(found, Dense) else derivative_element(value)
        )
        if isinstance(found, Rows) and list(axes) == [0]:
            numbers = convert(tensors.flatten(indices[0]), types.integer(64))
            rows = tensors.reshape(updates, shape(numbers) + shape(value)[1:])
            _check_rows(numbers, value)
            self.set(value, found.append(numbers, rows))
        else:
            self.update_dense(
                value, lambda sums: Expr(ScatterAdd(sums, updates, indices, (*axes,)).emit().result)
            )

    def pack(self, values: Iterable[Value]) -> list[Expr]:
        """The running cotangents of `values`, as IR values to carry through a region."""
        return [part for value in values for part in self.cotangent(value).pack()]

    def unpack(self, values: Iterable[Value], parts: Iterable[Expr]) -> None:
        remaining = iter(parts)
        for value in values:
            self.set(value, self.cotangent(value).unpack(remaining))

    def sweep(self, primal: Sequence[ir.Operation]) -> None:
        """Builds the adjoints of these ops, last first, at the insertion point."""
        for op in reversed(primal):
            results = op.results
            if any(result in self._cotangents for result in results):
                rule = rules_for(op).reverse
                assert rule is not None, f"'{op.name}' was not prepared"
                with op.location:
                    given = [self.take(result) for result in results]
                    self._given = None if op.name in traits.LINEAR else given
                    rule(self, op, *given)
                    self._given = None

    def through(
        self,
        copies: Sequence[ir.Operation],
        inputs: Sequence[Value],
        seeds: Sequence[tuple[Value, Expr]],
        *,
        shared: bool = False,
        copies_of: Mapping | None = None,
    ) -> "Reverse":
        """Sweeps ops that a rule has just built, from `seeds` back to `inputs`.

        The returned engine holds the cotangents of `inputs`; with `shared`, this one does too.
        `copies_of` maps this sweep's values to their copies, if that is what the ops are.
        """
        leaves = set(inputs)
        copies = [op for op in copies if not any(result in leaves for result in op.results)]
        active = Activity(copies, inputs, [value for value, _ in seeds], Mode.REVERSE)
        if copies_of is not None or not self.cares:
            cares = copied(self.cares, copies_of or Mapping())
        else:
            cares = find_cares(active, Mode.REVERSE, filter(self.is_signed, inputs))
        inner = Reverse(self.program, active, cares, self._cotangents if shared else None)
        for value, seed in seeds:
            inner.accumulate(value, seed)
        inner.sweep(copies)
        inner.connect()
        return inner

    def connect(self) -> None:
        """Ends a sweep: makes the primal values that loops and branches used available."""
        tapes.connect(self.reversed, self.program)


def _signed_like(term: Expr, given: Sequence[Expr | None]) -> Expr:
    """Signs the zeros of a rule that knows no signs: dead only where its one cotangent was."""
    old = given[0] if len(given) == 1 else None
    if old is None or old.type != term.type or not all(map(same_size, shape(old), shape(term))):
        return elementwise(as_live, term)
    return elementwise(lambda d, was: select(is_dead(was), as_dead(d), as_live(d)), term, old)


def _check_rows(numbers: Expr, table: Value) -> None:
    """Nothing else does if the primal lookup is dead, since a sparse gradient reads no row."""
    count = as_index(dim(table, 0)).astype(numbers.element)
    none = constant(0, numbers.element)
    strays = reduce(numbers, [0], lambda n, i: n + ((i < 0) | (i >= count)).astype(n.type), none)
    check(tensors.extract(strays).eq(0), "the index of a row is out of bounds", "index")
