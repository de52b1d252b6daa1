"""The forward engine: walks ops in order, and builds each one's tangents right behind it."""

from collections.abc import Collection, Sequence

from mlir import ir

from pullback.dialect.value import Value
from pullback.passes.ad.engine.activity import Activity
from pullback.passes.ad.engine.poles import Cares, copied
from pullback.passes.ad.engine.program import Workspace
from pullback.passes.ad.engine.registry import Mode, rules_for
from pullback.passes.ad.engine.spaces import conform, zero_derivative
from pullback.passes.ir import surgery
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, exprs
from pullback.passes.ir.walk import after, captures


class Forward:
    """The `ctx` of a forward rule: the tangent of every active value so far."""

    def __init__(self, program: Workspace, active: Collection[Value], cares: Cares) -> None:
        self.program, self.cares = program, cares
        self.active = set(active)
        self._tangents: dict[Value, Expr] = {}
        self._hollow: list[ir.Operation] = []

    def is_active(self, value: Value) -> bool:
        """Whether the tangent of `value` is both nonzero and needed."""
        return value in self.active

    def tangent(self, value: Value) -> Expr | None:
        """The tangent of `value`, or None for zero."""
        return self._tangents.get(value)

    def dense(self, value: Value) -> Expr:
        found = self.tangent(value)
        return zero_derivative(value) if found is None else found

    def set(self, value: Value, tangent: Value | None) -> None:
        if tangent is not None:
            self._tangents[value] = conform(tangent, value)

    def sweep(self, primal: Sequence[ir.Operation]) -> None:
        for op in primal:
            results = list(op.results)
            if any(map(self.is_active, results)):
                rule = rules_for(op).forward
                assert rule is not None, f"'{op.name}' was not prepared"
                with after(op):
                    for result, tangent in zip(results, rule(self, op), strict=True):
                        self.set(result, tangent)

    def extend(
        self, op: ir.Operation, positions: Sequence[int], inits: Values, yields: Sequence[Values]
    ) -> list[Expr | None]:
        """Makes a control-flow op also return the tangents of the results at `positions`."""
        count = len(op.results)
        results = exprs(surgery.extend(op, inits, yields).results)
        tangents = dict(zip(positions, results[count:], strict=True))
        return self.supersede(op, results[:count], [tangents.get(k) for k in range(count)])

    def supersede(
        self, op: ir.Operation, results: Values, tangents: Sequence[Expr | None]
    ) -> list[Expr | None]:
        """For a rule that builds the results anew, together with their tangents."""
        for old, new, tangent in zip(op.results, results, tangents, strict=True):
            old.replace_all_uses_with(new)
            if self.is_active(old):
                self.active.add(new)
                if old in self.cares:
                    self.cares[new] = self.cares[old]
                self.set(new, tangent)
        self._hollow.append(op)
        return [None] * len(results)

    def through(
        self,
        copies: Sequence[ir.Operation],
        seeds: Sequence[tuple[Value, Expr]],
        output: Value,
        copies_of: Mapping,
    ) -> Expr | None:
        """The tangent of `output`, given by copies that a rule has just built."""
        captured = [
            (v, t) for v in (*captures(copies), output) if (t := self.tangent(v)) is not None
        ]
        tangents = dict([*captured, *seeds])
        active = Activity(copies, tangents, [output], Mode.FORWARD)
        inner = Forward(self.program, active, copied(self.cares, copies_of))
        for value, tangent in tangents.items():
            inner.set(value, tangent)
        holder = surgery.hold([output])
        inner.sweep(copies)
        found = inner.tangent(surgery.release(holder)[0])
        inner.release()
        return found

    def release(self) -> None:
        """Ends a sweep. Until then, replaced ops keep new values from reusing their addresses."""
        for op in self._hollow:
            op.erase()
