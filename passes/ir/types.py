"""Short ways to make and inspect types."""

import math
from collections.abc import Sequence

from mlir import ir

from pullback.dialect.errors import Unsupported
from pullback.dialect.scalars import element as element
from pullback.dialect.scalars import has_derivative as has_derivative
from pullback.dialect.scalars import is_complex as is_complex
from pullback.dialect.scalars import is_float as is_float
from pullback.dialect.scalars import is_integer as is_integer
from pullback.dialect.scalars import is_number as is_number
from pullback.dialect.signatures import DYNAMIC


def index() -> ir.Type:
    return ir.IndexType.get()


def integer(width: int) -> ir.Type:
    return ir.IntegerType.get_signless(width)


def boolean() -> ir.Type:
    return integer(1)


def f32() -> ir.Type:
    return ir.F32Type.get()


def f64() -> ir.Type:
    return ir.F64Type.get()


def tensor(sizes: Sequence[object], element: ir.Type) -> ir.RankedTensorType:
    """A tensor type. Any size that is not an `int` is dynamic."""
    if overflows(sizes):
        raise Unsupported("the size of a tensor overflows 64 bits")
    return ir.RankedTensorType.get([s if isinstance(s, int) else DYNAMIC for s in sizes], element)


def overflows(sizes: Sequence[object]) -> bool:
    """Whether the static sizes have a product past 64 bits. MLIR aborts on computing that."""
    return math.prod(size or 1 for size in sizes if isinstance(size, int)) >= 2**63


def is_tensor(type: ir.Type) -> bool:
    return isinstance(type, ir.RankedTensorType)


def unfit_tensor(type: ir.Type) -> tuple[str, str] | None:
    """What a type is, if it is a tensor that no transform can build on; and the remedy."""
    if isinstance(type, ir.UnrankedTensorType):
        return "a tensor of unknown rank", "give it a ranked type"
    if isinstance(type, ir.RankedTensorType) and type.encoding is not None:
        return "a tensor with an encoding", "use dense tensors that have none"
    return None


def is_memref(type: ir.Type) -> bool:
    return isinstance(type, ir.MemRefType | ir.UnrankedMemRefType)


def static_shape(type: ir.Type) -> list[int | None]:
    """The sizes of a type, with None for a dynamic one. A scalar has none."""
    if not isinstance(type, ir.ShapedType) or not type.has_rank:
        return []
    return [None if size == DYNAMIC else size for size in type.shape]


def rank(type: ir.Type) -> int:
    return type.rank if isinstance(type, ir.ShapedType) and type.has_rank else 0


def width(type: ir.Type) -> int:
    """The bits in one element."""
    scalar = element(type)
    return scalar.width if isinstance(scalar, ir.FloatType | ir.IntegerType) else 64


def part(type: ir.Type) -> ir.Type:
    """The type of the real and imaginary parts of complex elements."""
    return ir.ComplexType(element(type)).element_type


def with_element(type: ir.Type, scalar: ir.Type) -> ir.Type:
    if isinstance(type, ir.RankedTensorType):
        return ir.RankedTensorType.get(type.shape, scalar)
    if isinstance(type, ir.VectorType):
        return ir.VectorType.get(type.shape, scalar)
    return scalar


def widened(type: ir.Type) -> ir.Type:
    """The type that sums of `type` accumulate in: f32 for the narrower floats."""
    return with_element(type, f32()) if is_float(type) and width(type) < 32 else type
