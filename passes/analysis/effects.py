"""What an op does besides returning values. The bindings do not expose MLIR's own answer."""

from collections.abc import Callable
from enum import IntEnum

from mlir import ir

from pullback.dialect import traits
from pullback.passes.analysis.aliases import is_buffer
from pullback.passes.analysis.calls import callee_name, python_callee
from pullback.passes.analysis.routines import Routine
from pullback.passes.ir.functions import Symbols, is_declaration
from pullback.passes.ir.walk import walk


class Effect(IntEnum):
    NONE = 0
    CHECK = 1  # may stop the program; it must stay, and may be repeated
    STATE = 2  # must run exactly as often as written


def touches_memory(op: ir.Operation) -> bool:
    return op.name in traits.HIDDEN_MEMORY or any(map(is_buffer, (*op.operands, *op.results)))


class Effects:
    """Answers for the ops of one module, and remembers the answer for each function."""

    def __init__(
        self,
        symbols: Symbols,
        of_unknown: Callable[[ir.Operation], Effect] = lambda _: Effect.STATE,
    ) -> None:
        self._symbols, self._of_unknown = symbols, of_unknown
        self._functions: dict[str, Effect] = {}

    def within(self, op: ir.Operation) -> Effect:
        """The strongest effect of `op` and the ops inside it."""
        return max(map(self.of, walk(op))) if len(op.regions) else self.of(op)

    def of(self, op: ir.Operation) -> Effect:
        """The effect of `op` itself."""
        name = op.name
        if name in traits.PURE:
            return Effect.NONE
        if name in traits.CHECK:
            return Effect.CHECK
        if name in traits.CALL:
            python = python_callee(op)
            return Effect.NONE if python and python.pure else self._of_function(callee_name(op))
        if name in traits.LINALG:
            return Effect.STATE if touches_memory(op) else Effect.NONE
        return self._of_unknown(op)

    def _of_function(self, name: str | None) -> Effect:
        if name is None:
            return Effect.STATE
        if name not in self._functions:
            self._functions[name] = Effect.STATE  # stands for a declaration, and for recursion
            if not is_declaration(function := self._symbols[name]):
                self._functions[name] = self.within(function)
            elif (routine := Routine.of(function)) and routine.is_pure:
                self._functions[name] = Effect.NONE
        return self._functions[name]
