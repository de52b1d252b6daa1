"""Holds input to the limits on nesting, on types and on constants."""

import math
import re

from mlir import ir

from pullback.compiler.limits import Limits
from pullback.compiler.source.diagnostics import NOT_UTF8
from pullback.compiler.source.file import SourceFile
from pullback.dialect.errors import InvalidIR, Place
from pullback.dialect.signatures import DYNAMIC
from pullback.passes.ir import types
from pullback.passes.ir.walk import attribute, blocks

# Brackets, and whatever holds a bracket's character without being one.
_TOKEN = re.compile(rb'([({\[]|<(?!=))|([)}\]]|>(?!=))|->|//[^\n]*|"(?:[^"\\\n]++|\\.)*+"?')


def check_brackets(source: SourceFile) -> None:
    """MLIR's parser recurses on every bracket, with no limit of its own."""
    depth = 0
    for token in _TOKEN.finditer(source.content):
        if token.lastindex == 2:
            depth = max(depth - 1, 0)
        elif token.lastindex == 1 and (depth := depth + 1) > source.limits.bracket_depth:
            place = source.place(token.start())
            raise source.limits.refusal("bracket_depth", f"nesting depth reaches {depth}", place)


def check_ops(ops: list[ir.Operation], limits: Limits) -> None:
    """Checks the ops of a module, listed each before its contents."""
    depths: dict[ir.Operation | None, int] = {None: 0}
    users: dict[ir.Type, ir.Operation] = {}
    for op in ops:
        for type in _defined_types(op):
            users.setdefault(type, op)
        if len(op.regions):
            depth = depths[op] = depths[op.parent] + 1
            if depth > limits.region_depth:
                what = f"the nesting depth of regions reaches {depth}"
                raise limits.refusal("region_depth", what, Place.of(op.location))
        if op.name == "tensor.pad":
            _check_padding(op)
        elif op.name == "tensor.expand_shape":
            _check_expansion(op)
        try:
            for index in range(len(op.attributes)):
                _check_attribute(op, op.attributes[index], limits)
        except NOT_UTF8:
            raise InvalidIR.at(op, "a name or a string here is not valid UTF-8") from None
    for type, op in users.items():
        if types.overflows(types.static_shape(type)):
            raise InvalidIR.at(op, f"the size of {type} overflows 64 bits")


def _defined_types(op: ir.Operation) -> list[ir.Type]:
    return [*op.results.types, *(type for block in blocks(op) for type in block.arguments.types)]


def _check_padding(op: ir.Operation) -> None:
    """MLIR's verifier misses an amount that is spelled as its own marker for an operand."""
    amounts = [*attribute(op, "static_low"), *attribute(op, "static_high")]
    if amounts.count(DYNAMIC) != len(op.operands) - 1:
        raise InvalidIR.at(op, f"cannot pad by {DYNAMIC}")


def _check_expansion(op: ir.Operation) -> None:
    """MLIR's verifier lets the two spellings of a size differ, and its folders then cycle."""
    sizes = zip(
        attribute(op, "static_output_shape"), ir.ShapedType(op.result.type).shape, strict=True
    )
    if any(DYNAMIC not in pair and pair[0] != pair[1] for pair in sizes):
        raise InvalidIR.at(op, f"its output_shape is not that of {op.result.type}")


def _check_attribute(op: ir.Operation, named: ir.NamedAttribute, limits: Limits) -> None:
    """Also decodes the strings that passes read, so that those need not expect a failure."""
    name, value = named.name, named.attr
    if isinstance(value, ir.StringAttr | ir.FlatSymbolRefAttr):
        if name != "value":  # LLVM's globals hold bytes
            _ = value.value
    else:
        _check_constant(op, value.type, limits)


def _check_constant(op: ir.Operation, type: ir.Type, limits: Limits) -> None:
    if isinstance(type, ir.ShapedType) and type.has_static_shape:
        size = math.prod(type.shape) * _byte_width(type.element_type)
        if size > limits.constant_bytes:
            what = f"a constant of type {type} takes {size:,} bytes"
            raise limits.refusal("constant_bytes", what, Place.of(op.location))


def _byte_width(type: ir.Type) -> int:
    if isinstance(type, ir.ComplexType):
        return 2 * _byte_width(type.element_type)
    return -(-type.width // 8) if isinstance(type, ir.IntegerType | ir.FloatType) else 8
