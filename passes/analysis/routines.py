"""The declarations that stand for calls to Python and to LAPACK."""

from typing import NamedTuple

from mlir import ir

from pullback.passes.ir import types
from pullback.passes.ir.functions import is_declaration, type_of
from pullback.passes.ir.walk import attribute

CALLBACK = "callback"


class Routine(NamedTuple):
    """`name` is CALLBACK or a LAPACK routine. `results` holds an operand's position for each."""

    name: str
    results: tuple[int, ...]

    @classmethod
    def of(cls, function: ir.Operation) -> "Routine | None":
        """What a reserved declaration stands for. None if `function` is not a well-formed one."""
        name, results = (attribute(function, f"pullback.{key}") for key in ("routine", "results"))
        if not (isinstance(name, ir.StringAttr) and isinstance(results, ir.DenseI64ArrayAttr)):
            return None
        routine, type = cls(name.value, tuple(results)), type_of(function)
        inputs = dict(enumerate(type.inputs))
        well_formed = (
            is_declaration(function)
            and [inputs.get(position) for position in routine.results] == type.results
            and (routine.is_pure or inputs.get(0) == types.integer(64))
        )
        return routine if well_formed else None

    @property
    def is_pure(self) -> bool:
        return self.name != CALLBACK
