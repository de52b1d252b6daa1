"""The kinds of scalar, and which of them have a derivative."""

from enum import Enum, auto

from mlir import ir


class Scalar(Enum):
    REAL = auto()
    INTEGER = auto()  # booleans and `index` too
    COMPLEX = auto()  # of floats; passes see one as two real numbers
    OTHER = auto()  # pointers, functions, and the types of other dialects

    @classmethod
    def of(cls, type: ir.Type) -> "Scalar":
        """The kind of a scalar, or of the elements of a tensor, vector or buffer."""
        scalar = element(type)
        if isinstance(scalar, ir.FloatType):
            return cls.REAL
        if isinstance(scalar, ir.ComplexType) and is_float(scalar.element_type):
            return cls.COMPLEX
        return cls.INTEGER if isinstance(scalar, ir.IntegerType | ir.IndexType) else cls.OTHER


def element(type: ir.Type) -> ir.Type:
    """The element type of a shaped type. A scalar is its own."""
    return type.element_type if isinstance(type, ir.ShapedType) else type


def is_float(type: ir.Type) -> bool:
    return isinstance(element(type), ir.FloatType)


def is_complex(type: ir.Type) -> bool:
    return Scalar.of(type) is Scalar.COMPLEX


def is_integer(type: ir.Type) -> bool:
    return Scalar.of(type) is Scalar.INTEGER


def is_number(type: ir.Type) -> bool:
    return Scalar.of(type) in (Scalar.REAL, Scalar.INTEGER)


def has_derivative(type: ir.Type) -> bool:
    """Whether a value of this type takes a tangent and a cotangent."""
    is_value = isinstance(type, ir.RankedTensorType | ir.VectorType)
    is_inexact = is_float(type) or is_complex(type)
    return is_inexact and (is_value or not isinstance(type, ir.ShapedType))


def hides_floats(type: ir.Type) -> bool:
    """Whether a type that has no derivative may hold floats all the same."""
    return not (has_derivative(type) or is_integer(type) or isinstance(type, ir.FunctionType))
