"""NumPy's dtypes in the IR, where integers are signless and the ops carry the sign."""

from typing import Any, TypeAlias

import numpy as np
from mlir import ir

from pullback.dialect.errors import BadType
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, emit, like, select

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
FLOAT64: DType = np.dtype(np.float64)

_FLOATS: dict[str, Any] = {
    "float16": ir.F16Type,
    "bfloat16": ir.BF16Type,
    "float32": ir.F32Type,
    "float64": ir.F64Type,
}


def is_float(dtype: DType) -> bool:
    """Whether `dtype` is of real or complex floats, and so has a derivative."""
    return dtype.kind in "fc" or (dtype.kind == "V" and dtype.name == "bfloat16")


def part_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def is_supported(dtype: DType) -> bool:
    return dtype.kind in "biu" or (is_float(dtype) and part_dtype(dtype).itemsize <= 8)


def supported(dtype: Any) -> DType:
    """`dtype` in native byte order. Raises if the IR has no such type."""
    found: DType = np.dtype(dtype)
    if not is_supported(found):
        raise BadType(f"cannot trace an array of dtype {found}; use floats, integers or booleans")
    return found if found.isnative else found.newbyteorder("=")


def element_type(dtype: DType) -> ir.Type:
    if dtype.kind in "iu":
        return types.integer(8 * dtype.itemsize)
    if dtype.kind == "b":
        return types.boolean()
    if dtype.kind == "c":
        return ir.ComplexType.get(element_type(part_dtype(dtype)))
    type: ir.Type = _FLOATS[dtype.name].get()
    return type


def real_part(z: Expr) -> Expr:
    return emit("complex.re", types.part(z.type), [z])


def imaginary_part(z: Expr) -> Expr:
    return emit("complex.im", types.part(z.type), [z])


def make_complex(real: Expr, imaginary: Expr) -> Expr:
    return emit("complex.create", ir.ComplexType.get(real.type), [real, imaginary])


def convert(x: Expr, source: DType, target: DType) -> Expr:
    """Converts a scalar as `ndarray.astype` does."""
    type = element_type(target)
    if source == target:
        return x
    if target.kind == "b":
        return x.ne(0)
    if target.kind == "c":
        if source.kind != "c":  # the zero stays a constant, which products then skip
            return make_complex(real := convert(x, source, part_dtype(target)), like(real, 0))
        return make_complex(
            *(part.astype(types.part(type)) for part in (real_part(x), imaginary_part(x)))
        )
    if source.kind == "c":
        return convert(real_part(x), part_dtype(source), target)
    if source.kind == "u" and is_float(target):
        return emit("arith.uitofp", type, [x])
    if source.kind == "u" and target.itemsize > source.itemsize:
        return emit("arith.extui", type, [x])
    if is_float(source) and target.kind in "iu":
        return _to_integer(x, target).astype(type)
    return x.astype(type)


def _to_integer(x: Expr, target: DType) -> Expr:
    """What does not fit is poison in LLVM. It gets the value that NumPy gives on x86-64."""
    width = 64 if np.iinfo(target).max >= 2**31 else 32
    limit = 2 ** (width - 1)
    x = x if types.width(x.type) >= 32 else x.astype(types.f32())

    def signed(x: Expr) -> Expr:
        fits = abs(x) < limit
        return select(fits, select(fits, x, 0).astype(types.integer(width)), -limit)

    if target == np.uint64:
        return select(x >= limit, signed(x - limit) ^ -limit, signed(x))
    return signed(x)
