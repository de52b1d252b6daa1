"""A tangent or cotangent inside a scalar rule, where zero times anything is zero."""

import math
from dataclasses import dataclass

from mlir import ir

from pullback.passes.ir.expr import Expr, Like, is_nan, like, select
from pullback.passes.ir.walk import constant_value


@dataclass(frozen=True, eq=False)
class Derivative:
    """Wraps a value so that rules can scale it by primals, and do nothing else with it.

    Under `masked`, a product with a zero factor is zero even if the other factor is infinite
    or NaN. The mask also tests the product: on the zero alone, it would cut the second
    derivative of a factor that merely happens to be zero.
    """

    value: Expr
    masked: bool

    def __mul__(self, factor: Like) -> "Derivative":
        scale = like(self.value, factor)
        product = self.value * scale
        if self._is_safe(scale):
            return self._with(product)
        return self._with(select((self.value.eq(0) | scale.eq(0)) & is_nan(product), 0, product))

    def __truediv__(self, divisor: Like) -> "Derivative":
        scale = like(self.value, divisor)
        quotient = self.value / scale
        if self._is_safe(scale):
            return self._with(quotient)
        vanishes = self.value.eq(0) | abs(scale).eq(math.inf)
        return self._with(select(vanishes & is_nan(quotient), 0, quotient))

    def __neg__(self) -> "Derivative":
        return self._with(-self.value)

    def where(self, condition: Expr, otherwise: "Derivative | None" = None) -> "Derivative":
        """This derivative where `condition` holds; elsewhere `otherwise`, or zero."""
        return self._with(select(condition, self.value, otherwise.value if otherwise else 0))

    def unless(self, condition: Expr) -> "Derivative":
        return self._with(select(condition, 0, self.value))

    def astype(self, element: ir.Type) -> "Derivative":
        return self._with(self.value.astype(element))

    def _with(self, value: Expr) -> "Derivative":
        return Derivative(value, self.masked)

    def _is_safe(self, scale: Expr) -> bool:
        known = constant_value(scale)
        return not self.masked or (known is not None and math.isfinite(known) and known != 0)
