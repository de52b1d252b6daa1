"""A tangent or cotangent inside a scalar rule, where zero times anything is zero."""

from collections.abc import Container
from dataclasses import dataclass

from pullback.dialect.masks import Mask, Scale
from pullback.dialect.value import Value
from pullback.passes.builders.masks import DEAD, factors, product, scale
from pullback.passes.ir.expr import Expr, Like, like, select
from pullback.passes.ir.walk import producer

_READS_FACTOR = Mask.STRICT | Mask.SIGNED_RESULT


@dataclass(frozen=True, eq=False)
class Derivative:
    """Wraps a value so that rules can scale it by primals, and do nothing else with it.

    With no `mask`, products follow IEEE 754. The `fixed` primals do not move with the inputs.
    """

    value: Expr
    mask: Mask | None
    fixed: Container[Value] = ()

    def __mul__(self, factor: Like) -> "Derivative":
        return self.scaled(factor)

    def __truediv__(self, divisor: Like) -> "Derivative":
        return self.scaled(divisor, Mask.DIVIDE)

    def __neg__(self) -> "Derivative":
        return self * -1 if self._is_signed else self._with(-self.value)

    def scaled(self, factor: Like, flags: Mask = Mask.NONE) -> "Derivative":
        """The product or the quotient, with what `flags` say of the factor."""
        by = like(self.value, factor)
        if self.mask is None:
            return self._with(product(self.value, by, flags))
        if by in self.fixed:
            flags = flags & Mask.DIVIDE | Mask.DEAD_FACTOR
        return self._with(scale(self.value, by, _tidy(self.mask | flags)))

    def where(self, condition: Expr, otherwise: "Derivative | None" = None) -> "Derivative":
        """This derivative where `condition` holds; elsewhere `otherwise`, or zero."""
        return self._with(
            select(condition, self.value, otherwise.value if otherwise else self._zero)
        )

    def unless(self, condition: Expr) -> "Derivative":
        return self._with(select(condition, self._zero, self.value))

    def unsigned(self) -> Expr:
        """The value, for a reader that takes no interest in the signs of its zeros."""
        if not self._is_signed or (op := producer(self.value, Scale.name)) is None:
            return self.value
        return scale(*factors(op), _tidy(Mask.of(op) & ~Mask.SIGNED_RESULT))

    @property
    def _is_signed(self) -> bool:
        return self.mask is not None and Mask.SIGNED_RESULT in self.mask

    @property
    def _zero(self) -> float:
        return DEAD if self._is_signed else 0

    def _with(self, value: Expr) -> "Derivative":
        return Derivative(value, self.mask, self.fixed)


def _tidy(mask: Mask) -> Mask:
    """Leaves out what changes nothing."""
    return mask if mask & _READS_FACTOR else mask & ~(Mask.DEAD_FACTOR | Mask.SIGNED_FACTOR)
