"""Between PyTorch's tensors and sizes, and ours."""

import functools
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

from pullback.dialect.errors import Unsupported
from pullback.frontends.torch.formulas import from_sympy
from pullback.frontends.torch.graph import Value
from pullback.runtime.arrays import as_array
from pullback.trace.dtypes import DType, is_supported

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def formula_of(number: Any) -> Any:
    return from_sympy(number.node.expr) if isinstance(number, SYMBOLIC) else number


@functools.cache
def _dtype_of(dtype: Any) -> DType | None:
    if dtype.itemsize < 2 * dtype.is_floating_point + 8 * dtype.is_complex:
        return None
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        try:
            found = as_array(torch.empty(0, dtype=dtype, device="cpu")).dtype
        except TypeError:
            return None
    return found if is_supported(found) else None


def _memory_order(tensor: Any) -> tuple[int, ...]:
    """Axes of size 1 stay where they are, so that a contiguous tensor has its axes in order."""
    strides = [*map(optimization_hint, tensor.stride())]
    long = [k for k, size in enumerate(tensor.shape) if not isinstance(size, int) or size > 1]
    if not all(strides[axis] for axis in long):
        return tuple(range(tensor.ndim))
    moved = dict(zip(long, sorted(long, key=lambda axis: -strides[axis]), strict=True))
    return tuple(moved.get(axis, axis) for axis in range(tensor.ndim))


def value_like(tensor: Any, *, is_active: bool) -> Value:
    shape = tuple(map(formula_of, tensor.shape))
    is_active &= tensor.is_floating_point() or tensor.is_complex()
    if tensor.is_conj() or tensor.is_neg():  # PyTorch resolves those where autograd cannot be seen
        raise Unsupported("a lazy conjugate is not compiled; write it with .real and .imag")
    if tensor.layout != torch.strided or tensor.device.type != "cpu":
        return Value(shape, None, tuple(range(len(shape))), is_active)
    return Value(shape, _dtype_of(tensor.dtype), _memory_order(tensor), is_active)


def as_tensor(array: Any) -> Any:
    """Shares the memory of an array."""
    array = np.asarray(array)
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
