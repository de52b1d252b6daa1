"""The globals of `ml_program`, such as an exporter's random seed, as buffers."""

from mlir import ir

from pullback.dialect.errors import Unsupported
from pullback.passes.builders.buffers import adopt, allocate, buffer_type, write
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, create
from pullback.passes.ir.functions import name_of
from pullback.passes.ir.walk import attribute, before, body, ops, replace, walk


def lower_variables(module: ir.Operation) -> None:
    variables = [op for op in ops(body(module)) if op.name == "ml_program.global"]
    for op in walk(module) if variables else []:
        if op.name.startswith("ml_program.global_load"):
            with before(op):
                # The value must stay as it is when the variable is next stored to.
                snapshot = allocate(op.result.type)
                create("memref.copy", [], [_storage(op, op.result.type), snapshot])
                replace(op, [adopt(snapshot, op.result.type)])
        elif op.name == "ml_program.global_store":
            with before(op):
                write(op.operands[0], _storage(op, op.operands[0].type))
            op.erase()
    for op in variables:
        _define(op)


def _storage(access: ir.Operation, type: ir.Type) -> Expr:
    name = ir.FlatSymbolRefAttr.get(attribute(access, "global").value)
    operation = ir.Operation.create("memref.get_global", [buffer_type(type)], [], {"name": name})
    return Expr(operation.result)


def _define(variable: ir.Operation) -> None:
    type, value = buffer_type(attribute(variable, "type").value), attribute(variable, "value")
    if isinstance(value, ir.IntegerAttr | ir.FloatAttr | ir.BoolAttr):
        value = ir.DenseElementsAttr.get_splat(types.tensor([], type.element_type), value)
    dense = ir.DenseElementsAttr | ir.DenseResourceElementsAttr
    if not type.has_static_shape or not isinstance(value, dense):
        raise Unsupported.at(variable, "a global needs a static shape and a dense initial value")
    name = ir.StringAttr.get(name_of(variable))
    with before(variable):
        create("memref.global", sym_name=name, type=ir.TypeAttr.get(type), initial_value=value)
    variable.erase()
