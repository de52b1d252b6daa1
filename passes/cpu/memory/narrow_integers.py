"""Storing booleans, and other integers of under 8 bits, as bytes.

That is NumPy's layout, it keeps vectors of them from being packed into bits, and this build of
MLIR aborts on a load or store of one.
"""

from ctypes import c_void_p, string_at
from typing import Any

import numpy as np
from mlir import ir

from pullback.dialect.capi import bindings, c_function, pointer_in
from pullback.dialect.value import Value
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders.generics import generic_op
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.expr import Expr
from pullback.passes.ir.functions import type_of
from pullback.passes.ir.walk import after, attribute, before, blocks, walk


def store_as_bytes(module: ir.Operation) -> None:
    everything = walk(module)
    values = [result for op in everything for result in op.results]
    values += [value for op in everything for block in blocks(op) for value in block.arguments]
    buffers = [value for value in values if _is_narrow(value.type)]
    accessors = {use.owner.operation: None for buffer in buffers for use in buffer.uses}
    structured = [op for op in reversed(everything) if op in accessors and Structured.matches(op)]
    for buffer in buffers:
        buffer.set_type(_stored(buffer.type))
    for op in everything:
        if op.name == "func.func":
            old = type_of(op)
            new = ir.FunctionType.get([*map(_stored, old.inputs)], [*map(_stored, old.results)])
            op.attributes["function_type"] = ir.TypeAttr.get(new)
        elif op.name == "memref.global" and _is_narrow(attribute(op, "type").value):
            _convert_global(op)
    # Loads come first, as converting a linalg op replaces the ops in its body.
    for op in accessors:
        if op.name == "memref.load":
            _convert_load(op)
        elif op.name == "memref.store":
            with before(op):
                op.operands[0] = _as_byte(op.operands[0])
    for op in structured:
        _convert_structured(Structured(op))


def _is_narrow(type: ir.Type) -> bool:
    element = type.element_type if isinstance(type, ir.MemRefType) else None
    return isinstance(element, ir.IntegerType) and element.width < 8


def _stored(type: ir.Type) -> ir.Type:
    if not _is_narrow(type):
        return type
    memref = ir.MemRefType(type)
    return ir.MemRefType.get(memref.shape, types.integer(8), memref.layout, memref.memory_space)


def _as_byte(value: Value) -> Expr:
    return Expr(value).astype(types.integer(8))


def _from_byte(byte: Expr, type: ir.Type) -> Expr:
    """NumPy takes any byte but zero as true."""
    return byte.ne(0) if type == types.boolean() else byte.astype(type)


def _convert_global(op: ir.Operation) -> None:
    type = ir.MemRefType(_stored(attribute(op, "type").value))
    op.attributes["type"] = ir.TypeAttr.get(type)
    bits, tensor = attribute(op, "initial_value"), types.tensor(type.shape, type.element_type)
    if not isinstance(bits, ir.DenseElementsAttr):
        return
    if bits.is_splat:
        element: Any = bits.get_splat_value()
        byte = ir.IntegerAttr.get(type.element_type, int(element.value))
        op.attributes["initial_value"] = ir.DenseElementsAttr.get_splat(tensor, byte)
    else:
        data: Any = _elements(bits).astype(np.int8).reshape(type.shape)
        op.attributes["initial_value"] = ir.DenseElementsAttr.get(data, type=tensor)


def _elements(constant: ir.DenseElementsAttr) -> np.ndarray:
    if types.element(constant.type) == types.boolean():
        return np.array(constant)
    # The bindings read no other narrow type. MLIR keeps a byte for each element.
    raw_data = c_function("mlirDenseElementsAttrGetRawData", c_void_p, c_void_p, library=bindings())
    return np.frombuffer(string_at(raw_data(pointer_in(constant._CAPIPtr)), len(constant)), np.int8)


def _convert_load(op: ir.Operation) -> None:
    type = op.result.type
    op.result.set_type(types.integer(8))
    with after(op):
        narrow = _from_byte(Expr(op.result), type)
    op.result.replace_all_uses_except(narrow, narrow.owner.operation)


def _convert_structured(view: Structured) -> None:
    def build(elements: list[Expr]) -> list[Expr]:
        pairs = zip(elements, (old.type for old in view.arguments), strict=True)
        mapping = Mapping()
        view.replay(mapping, [x if x.type == type else _from_byte(x, type) for x, type in pairs])
        results = zip(mapping.all(view.yielded), view.outs, strict=True)
        return [v if v.type == out.value.element else _as_byte(v) for v, out in results]

    with before(view.op):
        generic_op([0] * view.loops, view.ins, view.outs, build)  # the operands pin every loop
    view.op.erase()
