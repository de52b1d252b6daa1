"""torch-mlir crops with a negative `tensor.pad`, which upstream verifies but cannot lower."""

from mlir import ir

from pullback.dialect.signatures import DYNAMIC
from pullback.passes.analysis.shapes import shape
from pullback.passes.ir.slices import Slice
from pullback.passes.ir.walk import attribute, before, walk

_SIDES = ("static_low", "static_high")


def crop_before_padding(root: ir.Operation) -> None:
    for op in [op for op in walk(root) if op.name == "tensor.pad"]:
        amounts = [list(attribute(op, side)) for side in _SIDES]
        low, high = ([0 if n == DYNAMIC else max(-n, 0) for n in side] for side in amounts)
        if not any(low + high):
            continue
        with before(op):
            source = op.operands[0]
            sizes = [size - a - b for size, a, b in zip(shape(source), low, high, strict=True)]
            op.operands[0] = Slice.box(low, sizes).extract(source)
        for side, given, cut in zip(_SIDES, amounts, (low, high), strict=True):
            padded = [amount + cropped for amount, cropped in zip(given, cut, strict=True)]
            op.attributes[side] = ir.DenseI64ArrayAttr.get(padded)
