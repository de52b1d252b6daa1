"""IR names a hook by a number, which means that hook only in the process that gave it out."""

from collections.abc import Mapping

from mlir import ir

from pullback.dialect.controls import Callback, Hook
from pullback.dialect.python import Python
from pullback.passes.builders.native.addresses import as_word
from pullback.passes.cpu.host.host_calls import routine_calls
from pullback.passes.ir.expr import integer_attribute
from pullback.passes.ir.functions import Symbols
from pullback.passes.ir.walk import attribute, before, by_name
from pullback.runtime.callbacks import MISSING


def renumber_hooks(module: ir.Operation, numbers: Mapping[int, int]) -> None:
    """Gives IR from elsewhere the numbers that its hooks have here. Any others are missing."""
    found = by_name(module)
    for op in (*found[Hook.name], *found[Callback.name], *found[Python.name]):
        number = numbers.get(attribute(op, "callback").value, MISSING)
        op.attributes["callback"] = integer_attribute(number)
    for call, routine in routine_calls(Symbols(module)):
        if not routine.is_pure:  # only saved IR has been lowered this far, and it brings no hooks
            with before(call):
                call.operands[0] = as_word(MISSING)
