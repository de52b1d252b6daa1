"""The functions and variables that compiled code exports, and their names."""

from mlir import ir

from pullback.passes.ir.functions import Symbols, is_declaration, is_public

ENTRY_PREFIX = "pullback_entry_"


VARIABLE_PREFIX = "pullback_variable_"
DISOWN = "pullback_disown"  # by which the caller takes a result over from the heap


def is_entry(function: ir.Operation) -> bool:
    return is_public(function) and not is_declaration(function)


def entries(module: ir.Operation) -> list[ir.Operation]:
    return [function for function in Symbols(module).functions() if is_entry(function)]


NEW_NAN = "pullback_new_nan"  # `double (char *site, double, double, double)`
