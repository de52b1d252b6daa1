"""What an op does besides returning values. The bindings do not expose MLIR's own answer."""

from enum import IntEnum

from mlir import ir

from pullback.dialect.declaration import OPS
from pullback.passes.analysis.routines import Routine
from pullback.passes.ir.functions import Symbols, is_declaration
from pullback.passes.ir.walk import attribute, producer, walk

# Ops of other dialects that are known to be pure. Registering a rule for an op adds it.
PURE = {
    *("affine.apply", "affine.max", "affine.min", "ub.poison", "cf.br", "cf.cond_br", "cf.switch"),
    *("func.constant", "func.func", "func.return", "builtin.unrealized_conversion_cast"),
    *("bufferization.alloc_tensor", "vector.broadcast", "vector.extract", "vector.insert"),
}
_PURE_DIALECTS = {"arith", "complex", "index", "math", "scf", "tensor", "tosa"}


class Effect(IntEnum):
    NONE = 0
    CHECK = 1  # may stop the program; it must stay, and may be repeated
    STATE = 2  # must run exactly as often as written


def touches_memory(op: ir.Operation) -> bool:
    values = (*op.operands, *op.results)
    return op.name.startswith(("ml_program.", "llvm.")) or any(
        isinstance(value.type, ir.MemRefType | ir.UnrankedMemRefType) for value in values
    )


def callee_name(op: ir.Operation) -> str | None:
    """The function that a call runs, directly or through a control."""
    if op.name == "func.call":
        return str(attribute(op, "callee").value)
    source = producer(op.operands[0])
    symbol = {"ad.custom": "forward", "ad.checkpoint": "of", "func.constant": "value"}
    if source is None or source.name not in symbol:
        return None
    return str(attribute(source, symbol[source.name]).value)


class Effects:
    """Answers for the ops of one module, and remembers the answer for each function."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._functions: dict[str, Effect] = {}

    def within(self, op: ir.Operation) -> Effect:
        """The strongest effect of `op` and the ops inside it."""
        return max(map(self.of, walk(op))) if len(op.regions) else self.of(op)

    def of(self, op: ir.Operation) -> Effect:
        """The effect of `op` itself."""
        name = op.name
        dialect = name.partition(".")[0]
        if dialect in _PURE_DIALECTS or name in PURE or name in ("linalg.yield", "linalg.index"):
            return Effect.NONE
        if name in ("cf.assert", "ad.checkpoint_loop"):
            return Effect.CHECK
        if name in OPS:
            return Effect.STATE if OPS[name].has_effects else Effect.NONE
        if name in ("func.call", "func.call_indirect"):
            return self._of_function(callee_name(op))
        return Effect.NONE if dialect == "linalg" and not touches_memory(op) else Effect.STATE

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
