"""The types of a function's arguments and results, as NumPy sees them."""

from typing import Any, NamedTuple

import numpy as np
from mlir import ir

from pullback.dialect.declaration import enclosing_module
from pullback.dialect.errors import Unsupported
from pullback.passes.analysis.writes import Writes
from pullback.passes.ir import types
from pullback.passes.ir.functions import Symbols, name_of, type_of

_DTYPE_NAMES = {
    "i1": "bool",
    "index": "int64",
    **{f"complex<f{bits}>": f"complex{2 * bits}" for bits in (32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{sign}i{bits}": f"int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "s")},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_DTYPES = {element: np.dtype(name) for element, name in _DTYPE_NAMES.items()}


class ArrayType(NamedTuple):
    """A tensor, memref or scalar. `element` is spelled as in MLIR, and a dynamic size is None."""

    element: str
    shape: tuple[int | None, ...]
    is_scalar: bool = False
    is_buffer: bool = False
    is_written: bool = False  # an argument that the function updates in place

    @classmethod
    def of(cls, type: ir.Type) -> "ArrayType":
        element, is_scalar = str(types.element(type)), not isinstance(type, ir.ShapedType)
        is_dense = isinstance(type, ir.RankedTensorType) and type.encoding is None
        is_buffer = isinstance(type, ir.MemRefType)
        if element not in (*_DTYPES, "bf16") or not (is_scalar or is_dense or is_buffer):
            raise Unsupported(
                f"NumPy has no counterpart of {type}; use ranked tensors, memrefs or scalars of "
                "i1, i8 to i64, index, f16, bf16, f32, f64, complex<f32> or complex<f64>"
            )
        return cls(element, tuple(types.static_shape(type)), is_scalar, is_buffer)

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.element != "bf16":
            return _DTYPES[self.element]
        try:
            import ml_dtypes
        except ImportError:
            raise Unsupported("NumPy has no bf16 of its own; pip install ml_dtypes") from None
        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype

    @property
    def dynamic_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if size is None]

    def __str__(self) -> str:
        sizes = "".join(f"{'?' if size is None else size}x" for size in self.shape)
        kind = "memref" if self.is_buffer else "tensor"
        return self.element if self.is_scalar else f"{kind}<{sizes}{self.element}>"


class Signature(NamedTuple):
    inputs: tuple[ArrayType, ...]
    results: tuple[ArrayType, ...]

    @classmethod
    def of(cls, function: ir.Operation) -> "Signature":
        type = type_of(function)
        try:
            inputs, results = ([*map(ArrayType.of, part)] for part in (type.inputs, type.results))
        except Unsupported as error:
            message = f"cannot call @{name_of(function)} from Python: {error}"
            raise Unsupported.at(function, message) from None
        if any(type.is_buffer for type in inputs):
            for k in Writes(Symbols(enclosing_module(function))).arguments(function):
                inputs[k] = inputs[k]._replace(is_written=True)
        return cls(tuple(inputs), tuple(results))

    @property
    def written(self) -> list[int]:
        """The positions of the arguments that are updated in place."""
        return [k for k, type in enumerate(self.inputs) if type.is_written]

    @property
    def outputs(self) -> tuple[ArrayType, ...]:
        """What the compiled code returns: the results, then the written arguments."""
        return (*self.results, *(self.inputs[k] for k in self.written))

    def __str__(self) -> str:
        return " -> ".join(f"({', '.join(map(str, part))})" for part in self)
