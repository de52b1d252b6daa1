"""Making each public function stand alone, under a name that no C library has."""

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.errors import Unsupported
from pullback.passes.analysis.calls import functions_named
from pullback.passes.cpu.abi.symbols import ENTRY_PREFIX, VARIABLE_PREFIX, is_entry
from pullback.passes.cpu.front.legality import check_legality
from pullback.passes.declaration import Pass
from pullback.passes.ir.functions import Symbols, is_declaration, name_of
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import attribute, body, ops, walk
from pullback.passes.normalize.inline import Inliner, Keeps


def keep_only(module: ir.Operation, name: str) -> None:
    """Erases whatever the function `name` does not reach."""
    kept = Symbols(module)[name]
    for op in ops(body(module)):
        if op.name == "builtin.module" or attribute(op, "sym_name") is None:
            continue
        op.attributes["sym_visibility"] = ir.StringAttr.get("public" if op == kept else "private")
    run_upstream(module, "symbol-dce")


class Isolate(Pass, flag="ad-isolate"):
    """Inlines every call that is not `no_inline`, and prefixes the symbols that remain.

    Refuses recursion, external functions, and ops and types that the CPU pipeline cannot run.
    """

    def run(self, module: ir.Operation) -> None:
        run_upstream(module, "symbol-dce")
        names = check_legality(walk(module)[1:])
        if any(name in traits.JUMP for name in names):
            run_upstream(module, "canonicalize")
        if "func.call_indirect" in names:
            _inline(module, keeps=_stays_apart)
            run_upstream(module, "canonicalize")  # turns callees that are now constant into calls
        if any(name in traits.JUMP or name in traits.CALL for name in names):
            _inline(module, keeps=_stays_apart)
        for op in walk(module) if "func.call_indirect" in names else ():
            if op.name == "func.call_indirect":
                message = "its callee must be known at compile time"
                raise Unsupported.at(op, f"cannot compile '{op.name}' here: {message}")
        _prefix_symbols(module)


def inline_remaining(module: ir.Operation) -> None:
    """Inlines the calls that had to stay apart from their callers while CSE could still run."""
    if any(not is_entry(f) and not is_declaration(f) for f in Symbols(module).functions()):
        _inline(module, keeps=lambda *_: False)


def _stays_apart(call: ir.Operation, callee: ir.Operation) -> bool:
    return any(attribute(op, "no_inline") is not None for op in (call, callee))


def _inline(module: ir.Operation, keeps: Keeps) -> None:
    symbols = Symbols(module)
    inliner = Inliner(symbols)
    functions = [function for function in symbols.functions() if not is_declaration(function)]
    for function in functions:
        inliner.graph.inlined_size(name_of(function))
    for cycle in inliner.graph.cycles:
        path = " calls ".join(f"@{name}" for name in cycle)
        message = f"recursion cannot be compiled: {path}; write it as a loop"
        raise Unsupported.at(symbols[cycle[0]], message)
    pending = [function for function in functions if is_entry(function)]
    reached = {name_of(function) for function in pending}
    for function in pending:
        inliner.flatten(function, keeps)
        kept = {name for op in walk(function) for name in functions_named(op)} - reached
        pending += [symbols[name] for name in sorted(kept) if not is_declaration(symbols[name])]
        reached |= kept
    run_upstream(module, "symbol-dce")


def _prefix_symbols(module: ir.Operation) -> None:
    named = [op for op in ops(body(module)) if attribute(op, "sym_name") is not None]
    # A new name can be taken only by a longer one, which is gone by then.
    for op in sorted(named, key=lambda op: -len(name_of(op))):
        if op.name != "func.func":
            prefix = VARIABLE_PREFIX
        elif is_declaration(op) and name_of(op).startswith("pullback."):
            continue
        else:
            prefix = ENTRY_PREFIX if is_entry(op) else "pullback.local."
        ir.SymbolTable.replace_all_symbol_uses(name_of(op), prefix + name_of(op), module)
        ir.SymbolTable.set_symbol_name(op, prefix + name_of(op))
