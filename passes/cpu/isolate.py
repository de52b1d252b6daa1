"""Making each public function stand alone, under a name that no C library has."""

from mlir import ir

from pullback.dialect.errors import Unsupported
from pullback.passes.declaration import Pass
from pullback.passes.support.functions import Symbols, is_declaration, name_of
from pullback.passes.support.upstream import run_upstream
from pullback.passes.support.walk import attribute, body, ops, walk

ENTRY_PREFIX = "pullback_entry_"


def is_entry(function: ir.Operation) -> bool:
    visibility = attribute(function, "sym_visibility")
    return not is_declaration(function) and (visibility is None or visibility.value == "public")


def entries(module: ir.Operation) -> list[ir.Operation]:
    return [function for function in Symbols(module).functions() if is_entry(function)]


def keep_only(module: ir.Operation, name: str) -> None:
    """Erases whatever the function `name` does not reach."""
    Symbols(module)[name]
    for op in ops(body(module)):
        if "sym_name" in op.attributes and op.name != "builtin.module":
            visibility = "public" if name_of(op) == name else "private"
            op.attributes["sym_visibility"] = ir.StringAttr.get(visibility)
    run_upstream(module, "symbol-dce")


class Isolate(Pass, flag="ad-isolate"):
    """Inlines the calls of each public function, and prefixes its name.

    Refuses recursion and external functions.
    """

    def run(self, module: ir.Operation) -> None:
        run_upstream(module, "inline{default-pipeline=canonicalize}", "symbol-dce")
        for op in walk(module):
            if op.name == "func.func" and is_declaration(op):
                raise Unsupported.at(op, f"@{name_of(op)} has no body")
        for function in entries(module):
            name = ENTRY_PREFIX + name_of(function)
            ir.SymbolTable.replace_all_symbol_uses(name_of(function), name, module)
            ir.SymbolTable.set_symbol_name(function, name)
