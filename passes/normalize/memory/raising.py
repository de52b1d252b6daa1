"""`--ad-raise-memory`."""

from mlir import ir

from pullback.dialect.errors import Unsupported
from pullback.passes.analysis.writes import Writes
from pullback.passes.declaration import Pass, option
from pullback.passes.ir import types
from pullback.passes.ir.expr import create
from pullback.passes.ir.functions import Symbols, is_declaration, name_of
from pullback.passes.ir.upstream import run_upstream
from pullback.passes.ir.walk import attribute, before, body, ops
from pullback.passes.normalize.inline import Inliner
from pullback.passes.normalize.memory.builder import tensor_type
from pullback.passes.normalize.memory.functions import needs_raising, raise_function


class RaiseMemory(Pass, flag="ad-raise-memory"):
    """Rewrites functions on memrefs, `affine` loops and `llvm` arithmetic as tensors and `scf`.

    A memref argument or result becomes a tensor. Each argument that a function may write gives a
    further result, with what it holds in the end. Calls are inlined.
    """

    variables: bool = option(
        "Turn each `memref.global` that can change into an `ml_program.global`.", default=False
    )

    def run(self, module: ir.Operation) -> None:
        if not needs_raising(module):
            return
        symbols = Symbols(module)
        writes, inliner = Writes(symbols), Inliner(symbols)
        defined = [function for function in symbols.functions() if not is_declaration(function)]
        written = {name_of(function): writes.arguments(function) for function in defined}
        for function in defined:
            inliner.flatten(function, _stays_apart)
        run_upstream(module, "symbol-dce")
        symbols = Symbols(module)
        for function in symbols.functions():
            if not is_declaration(function) and needs_raising(function):
                raise_function(
                    function, symbols, written[name_of(function)], variables=self.variables
                )
        run_upstream(module, "symbol-dce")
        for op in ops(body(module)):
            if self.variables and op.name == "memref.global":
                _as_variable(op)


def _stays_apart(call: ir.Operation, callee: ir.Operation) -> bool:
    is_marked = any(attribute(op, "no_inline") is not None for op in (call, callee))
    return is_marked and not needs_raising(callee)


def _as_variable(op: ir.Operation) -> None:
    value = attribute(op, "initial_value")
    if value is None:
        raise Unsupported.at(op, f"the global @{name_of(op)} is external; give it a value")
    with before(op):
        type = tensor_type(attribute(op, "type").value)
        if isinstance(value, ir.UnitAttr):
            element = types.element(type)
            kind = ir.FloatAttr if types.is_float(element) else ir.IntegerAttr
            value = ir.DenseElementsAttr.get_splat(type, kind.get(element, 0))
        create(
            "ml_program.global",
            sym_name=attribute(op, "sym_name"),
            sym_visibility=ir.StringAttr.get("private"),
            type=ir.TypeAttr.get(type),
            is_mutable=ir.UnitAttr.get(),
            value=value,
        )
    op.erase()
