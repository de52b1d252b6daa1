"""The reverse engine: walks ops backwards, and lets their rules accumulate cotangents."""

from collections.abc import Callable, Collection, Iterable, Sequence

from mlir import ir

from pullback.dialect.composites import ScatterAdd
from pullback.dialect.value import Value
from pullback.passes.ad.engine import tapes
from pullback.passes.ad.engine.activity import active_values
from pullback.passes.ad.engine.cotangents import Cotangent, Dense, Rows, Zero, zero_derivative
from pullback.passes.ad.engine.program import Program
from pullback.passes.ad.engine.registry import Mode, rules_for
from pullback.passes.analysis.shapes import dim, shape
from pullback.passes.builders import tensors
from pullback.passes.builders.arrays import convert, reduce
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, as_index, check, constant
from pullback.passes.ir.slices import cast


def conform(derivative: Value, primal: Value) -> Expr:
    """`derivative` in the one type that the derivatives of `primal` have."""
    type = types.widened(primal.type)
    found = types.static_shape(derivative.type)
    assert len(found) == types.rank(type), f"a derivative of type {derivative.type} for {type}"
    if types.is_tensor(type):
        return cast(convert(derivative, types.element(type)), type)
    return Expr(derivative).astype(types.element(type))


class Reverse:
    """The `ctx` of a reverse rule: the running cotangent of every active value."""

    def __init__(
        self,
        program: Program,
        active: Collection[Value],
        cotangents: dict[Value, Cotangent] | None = None,
        *,
        masked: bool = True,
    ) -> None:
        self.program = program
        self.masked = masked and program.masked
        self.reversed: list[tapes.ReversedLoop | tapes.ReversedBranch] = []
        self.active = active
        self._cotangents = {} if cotangents is None else cotangents

    def is_active(self, value: Value) -> bool:
        """Whether `value` needs a cotangent. Rules build nothing for one that does not."""
        return value in self.active

    def cotangent(self, value: Value) -> Cotangent:
        return self._cotangents.get(value) or Zero(value)

    def set(self, value: Value, cotangent: Cotangent) -> None:
        self._cotangents[value] = cotangent

    def take(self, value: Value) -> Expr | None:
        """The finished cotangent of `value`, or None for zero."""
        found = self._cotangents.pop(value, None)
        return found.value if isinstance(found, Dense) else None

    def take_dense(self, value: Value) -> Expr:
        found = self.take(value)
        return zero_derivative(value) if found is None else found

    def add(self, value: Value, term: Value | None) -> None:
        if term is not None and self.is_active(value):
            self.set(value, self.cotangent(value).add(conform(term, value)))

    def update(self, value: Value, change: Callable[[Expr | None], Expr]) -> None:
        """Accumulates in place: `change` gets the cotangent so far, or None while that is zero."""
        if self.is_active(value):
            found = self.cotangent(value)
            if isinstance(found, Dense):
                self.set(value, Dense(conform(change(found.value), value)))
            else:
                self.add(value, change(None))

    def update_dense(self, value: Value, change: Callable[[Expr], Expr]) -> None:
        self.update(
            value, lambda so_far: change(zero_derivative(value) if so_far is None else so_far)
        )

    def add_at(
        self, value: Value, updates: Expr, indices: Sequence[Value], axes: Sequence[int]
    ) -> None:
        """Adds slices at computed positions, as `ad.scatter_add` does."""
        found = self.cotangent(value)
        updates = convert(updates, types.element(types.widened(value.type)))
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
                    rule(self, op, *[self.take(result) for result in results])

    def through(
        self,
        copies: Sequence[ir.Operation],
        inputs: Sequence[Value],
        seeds: Sequence[tuple[Value, Expr]],
        *,
        shared: bool = False,
        masked: bool = True,
    ) -> "Reverse":
        """Sweeps ops that a rule has just built, from `seeds` back to `inputs`.

        The returned engine holds the cotangents of `inputs`; with `shared`, this one does too.
        """
        leaves = set(inputs)
        copies = [op for op in copies if not any(result in leaves for result in op.results)]
        active = active_values(copies, inputs, [value for value, _ in seeds], Mode.REVERSE)
        cotangents = self._cotangents if shared else None
        inner = Reverse(self.program, active, cotangents, masked=self.masked and masked)
        for value, seed in seeds:
            inner.add(value, seed)
        inner.sweep(copies)
        inner.connect()
        return inner

    def connect(self) -> None:
        """Ends a sweep: makes the primal values that loops and branches used available."""
        tapes.connect(self.reversed, self.program.effects)


def _check_rows(numbers: Expr, table: Value) -> None:
    """Nothing else does if the primal lookup is dead, since a sparse gradient reads no row."""
    count = as_index(dim(table, 0)).astype(numbers.element)
    none = constant(0, numbers.element)
    strays = reduce(numbers, [0], lambda n, i: n + ((i < 0) | (i >= count)).astype(n.type), none)
    check(tensors.extract(strays).eq(0), "the index of a row is out of bounds", "index")
