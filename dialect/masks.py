"""The product of a derivative and a partial derivative, in which zero absorbs infinity."""

from enum import Flag, auto
from functools import cache

from mlir import ir

from pullback.dialect.declaration import Op
from pullback.dialect.errors import InvalidIR
from pullback.dialect.fields import AttributeKind, Functions, TypeKind, attribute, operand
from pullback.dialect.scalars import element, has_derivative, is_float
from pullback.dialect.traits import ELEMENTWISE, KEEPS_NAN, ONE_INSTRUCTION, PRODUCT
from pullback.dialect.value import Value


class Mask(Flag):
    """How `ad.scale` treats zeros. Its docstring says what each flag means."""

    NONE = 0
    DIVIDE = auto()
    STRICT = auto()
    DEAD_FACTOR = auto()
    SIGNED_FACTOR = auto()
    SIGNED_DERIVATIVE = auto()
    SIGNED_RESULT = auto()
    BEFORE_KINK = auto()

    @classmethod
    def of(cls, op: ir.Operation) -> "Mask":
        return cls.stored(op.attributes["mask"]) if "mask" in op.attributes else cls.NONE

    @staticmethod
    def stored(attribute: ir.Attribute) -> "Mask":
        return _parse(ir.StringAttr(attribute).value)

    def attributes(self) -> dict[str, ir.Attribute]:
        return {"mask": ir.StringAttr.get(_spell(self))} if self else {}


@cache
def _parse(words: str) -> Mask:
    return Mask(sum(Mask[word.upper()].value for word in set(words.split())))


@cache
def _spell(mask: Mask) -> str:
    return " ".join(str(flag.name).lower() for flag in mask)


def _decode(found: ir.Attribute, _: Functions) -> Mask | None:
    known = set(_spell(~Mask.NONE).split())
    is_valid = isinstance(found, ir.StringAttr) and set(found.value.split()) <= known
    return Mask.stored(found) if is_valid else None


_FLAGS = AttributeKind("a string of flags", lambda mask: ir.StringAttr.get(_spell(mask)), _decode)
_WIDE_FLOATS = TypeKind(
    "a float of at least 32 bits, or a vector or ranked tensor of them",
    "irdl.any",
    lambda type: (
        has_derivative(type) and is_float(type) and ir.FloatType(element(type)).width >= 32
    ),
)
_BOOLEANS = TypeKind(
    "an i1, or a vector or ranked tensor of them",
    "irdl.any",
    lambda type: not isinstance(type, ir.UnrankedTensorType) and str(element(type)) == "i1",
)


class Scale(Op, name="ad.scale"):
    """`derivative * factor`, where zero times infinity or NaN is zero. Rules multiply with it.

    Near a pole it matters whether a zero is dead, which means that it stays zero when the inputs
    move, or live. A value that is signed tells them apart: its dead zeros are -0, and its live
    ones +0. See [Gradient conventions](gradients.md#zeros-and-poles).

    | Flag | Meaning |
    | --- | --- |
    | `divide` | The result is `derivative / factor`, and an infinite factor counts as zero. |
    | `strict` | A live zero factor does not absorb a NaN. |
    | `dead_factor`, `signed_factor` | The factor's zeros are dead, or signed. Else they are live. |
    | `signed_derivative`, `signed_result` | That value is signed. A product is dead if a side is. |
    | `before_kink` | The result is not strict, but its own derivatives are. |
    """

    traits = (ELEMENTWISE, ONE_INSTRUCTION, PRODUCT, KEEPS_NAN)

    derivative: Value = operand(_WIDE_FLOATS, "A tangent or a cotangent.")
    factor: Value = operand(_WIDE_FLOATS, "A partial derivative, of the same type.")
    mask: Mask = attribute(_FLAGS, "Flags, with spaces between them.", default=Mask.NONE)

    def infer(self) -> list[ir.Type]:
        if self.factor.type != self.derivative.type:
            raise InvalidIR(
                f"expects 'factor' to have type {self.derivative.type}, got {self.factor.type}"
            )
        return [self.derivative.type]


class Kink(Op, name="ad.kink"):
    """Returns `derivative`, whose own derivative is NaN where `holds`.

    It marks a pole that a zero of a high order may cancel, as in `sqrt(x ** 4)`.
    """

    traits = (ELEMENTWISE, ONE_INSTRUCTION)

    derivative: Value = operand(_WIDE_FLOATS, "A tangent or a cotangent.")
    primal: Value = operand(_WIDE_FLOATS, "The operand that is at the pole, of the same type.")
    holds: Value = operand(_BOOLEANS, "Where it is there, in the same shape.")

    def infer(self) -> list[ir.Type]:
        if self.primal.type != self.derivative.type:
            raise InvalidIR(
                f"expects 'primal' to have type {self.derivative.type}, got {self.primal.type}"
            )
        if _shape(self.holds.type) != _shape(self.derivative.type):
            raise InvalidIR(f"expects 'holds' to have the shape of {self.derivative.type}")
        return [self.derivative.type]


def _shape(type: ir.Type) -> tuple[object, ...]:
    return (type.typeid, *type.shape) if isinstance(type, ir.ShapedType) else ()
