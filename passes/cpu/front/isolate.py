"""Making each public function stand alone, under a name that no C library has."""

from graphlib import CycleError, TopologicalSorter

from mlir import ir

from pullback.dialect.errors import Unsupported
from pullback.passes.cpu.abi.symbols import ENTRY_PREFIX, VARIABLE_PREFIX, is_entry
from pullback.passes.cpu.front.legality import admit
from pullback.passes.declaration import Pass
from pullback.passes.ir.functions import Symbols, is_declaration, name_of
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import attribute, body, ops, walk

MAX_INLINED_OPS = 2_000_000
_INLINE = "inline{default-pipeline=}"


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
        contents = {op: walk(op) for op in ops(body(module))}
        names = admit(op for inside in contents.values() for op in inside)
        _check_calls(contents)
        if names & {"cf.br", "cf.cond_br", "cf.switch"}:
            _lift_branches(module)
        if "func.call_indirect" in names:
            run_upstream(module, "inline")  # which also turns constant callees into calls
        elif "func.call" in names:
            run_upstream(module, _INLINE)
        if "func.call_indirect" in names or "func.constant" in names:
            _refuse(module, {"func.call_indirect"}, "its callee must be known at compile time")
        _prefix_symbols(module)


def inline_remaining(module: ir.Operation) -> None:
    """Inlines the calls that had to stay apart from their callers while CSE could still run."""
    marked = [op for op in walk(module) if op.name in ("func.call", "func.func")]
    marked = [op for op in marked if attribute(op, "no_inline") is not None]
    for op in marked:
        del op.attributes["no_inline"]
    if marked:
        run_upstream(module, _INLINE)


def _check_calls(contents: dict[ir.Operation, list[ir.Operation]]) -> None:
    functions = {name_of(op): op for op in contents if op.name == "func.func"}
    callees = {
        name: [
            attribute(op, "callee" if op.name == "func.call" else "value").value
            for op in contents[function]
            if op.name in ("func.call", "func.constant")
        ]
        for name, function in functions.items()
    }
    sizes: dict[str, int] = {}
    try:
        for name in TopologicalSorter(callees).static_order():
            sizes[name] = len(contents[functions[name]]) + sum(sizes[c] for c in callees[name])
            if sizes[name] > MAX_INLINED_OPS:
                raise Unsupported.at(
                    functions[name],
                    f"@{name} has more than the limit of {MAX_INLINED_OPS:,} ops once its calls "
                    "are inlined; write the repetition as a loop",
                )
    except CycleError as error:
        cycle = error.args[1][::-1]
        path = " calls ".join(f"@{name}" for name in cycle)
        message = f"recursion cannot be compiled: {path}; write it as a loop"
        raise Unsupported.at(functions[cycle[0]], message) from None


def _lift_branches(module: ir.Operation) -> None:
    run_upstream(module, "canonicalize", "lift-cf-to-scf", "canonicalize")
    _refuse(module, {"cf.br", "cf.cond_br", "cf.switch"}, "write this control flow with scf")


def _refuse(module: ir.Operation, names: set[str], remedy: str) -> None:
    for op in walk(module):
        if op.name in names:
            raise Unsupported.at(op, f"cannot compile '{op.name}' here: {remedy}")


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
