"""Holds input to the limits on nesting and on constants."""

import math
import re

from mlir import ir

from pullback.dialect.errors import Place
from pullback.runtime.limits import Limits
from pullback.runtime.source.file import Source

# Brackets, and whatever holds a bracket's character without being one.
_TOKEN = re.compile(rb'([({\[]|<(?!=))|([)}\]]|>(?!=))|->|//[^\n]*|"(?:[^"\\\n]++|\\.)*+"?')


def check_brackets(source: Source) -> None:
    """MLIR's parser recurses on every bracket, with no limit of its own."""
    depth = 0
    for token in _TOKEN.finditer(source.content):
        if token.lastindex == 2:
            depth = max(depth - 1, 0)
        elif token.lastindex == 1 and (depth := depth + 1) > source.limits.bracket_depth:
            line = source.content.count(b"\n", 0, token.start()) + 1
            column = token.start() - source.content.rfind(b"\n", 0, token.start())
            place = Place(source.name, line, column)
            raise source.limits.refusal("bracket_depth", f"nesting depth reaches {depth}", place)


def check_ops(ops: list[ir.Operation], limits: Limits) -> None:
    """Checks the ops of a module, listed each before its contents."""
    depths: dict[ir.Operation | None, int] = {None: 0}
    for op in ops:
        if len(op.regions):
            depth = depths[op] = depths[op.parent] + 1
            if depth > limits.region_depth:
                what = f"the nesting depth of regions reaches {depth}"
                raise limits.refusal("region_depth", what, Place.of(op.location))
        if not len(op.operands):
            for index in range(len(op.attributes)):
                _check_constant(op, op.attributes[index].attr.type, limits)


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
