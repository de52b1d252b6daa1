"""Sizes. One is an `int`, or a traced integer on an axis that is dynamic.

Traced sizes take part in Python's arithmetic but not in its `if`, so ask the questions here.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pullback.dialect.errors import BadIndex, BadType, BadValue
from pullback.passes.analysis import shapes
from pullback.passes.ir import expr, types
from pullback.trace.dtypes import INT64
from pullback.trace.graph import Node, Spec
from pullback.trace.integers import check_fit, polynomial
from pullback.trace.polynomials import GREATEST, Polynomial
from pullback.trace.recording import add_equation
from pullback.trace.tracer import Shape, Size, Tracer
from pullback.trace.values import value_of

# No axis is longer, and a loop with traced bounds may count no further: it would take weeks.
_LONGEST = 2**52
_STRETCHED = (
    "an axis whose size is found at run time has size 1 here, and compiled code does not "
    "broadcast such an axis; index it with [0] or [0:1] instead"
)


def describe(shape: Sequence[Size]) -> str:
    sizes = [str(size) if isinstance(size, int) else "?" for size in shape]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def measure(node: Node, axis: int) -> Tracer:
    """The size of a dynamic axis, as the array itself gives it at run time."""

    def build(x: expr.Expr) -> expr.Expr:
        return expr.as_index(shapes.dim(x, axis)).astype(types.integer(64))

    [size] = add_equation(build, [node], [Spec((), INT64)])
    size.depends, size.polynomial = 0, Polynomial.unknown(0, _LONGEST)
    return Tracer(size, weak=True)


def as_position(x: Any) -> Size:
    """An integer scalar as an `int` if its value is known, or else as a traced `int64`."""
    if not isinstance(x, Tracer):
        return operator.index(x)
    if x.shape or x.dtype.kind not in "iu":
        raise BadType(f"expected an integer, got {x.spec}")
    if (value := value_of(x.node)) is not None:
        return int(value)
    return signed_position(x)


def signed_position(x: Any) -> Tracer:
    """A traced integer scalar as a Python one. What `int64` cannot hold stays beyond every axis."""
    limits = np.iinfo(x.dtype)
    node = (np.minimum(x, GREATEST) if x.dtype == np.uint64 else x).astype(INT64).node
    if node.polynomial is None and node.value is None:
        node.polynomial = Polynomial.unknown(limits.min, min(limits.max, GREATEST))
    return Tracer(node, weak=True)


def as_size(x: Any) -> Size:
    """A size that the user gave. The caller sees to a negative `int`, which may mean something."""
    size = as_position(x)
    if isinstance(size, Tracer):
        require_at_least(size, 0, "negative dimensions are not allowed", "shape")
    return size


def bounded(x: Any, most: Size = _LONGEST) -> Tracer:
    """A new `int64` scalar as a size, given that it lies between 0 and `most`."""
    size = Tracer(x.node, weak=True)
    size.node.polynomial = Polynomial.unknown(0, min(_symbolic(most).high, _LONGEST))
    return size


def as_shape(shape: Any) -> Shape:
    is_sequence = isinstance(shape, Iterable) and getattr(shape, "ndim", 1) > 0
    return tuple(map(as_size, shape if is_sequence else [shape]))


def _symbolic(size: Size) -> Polynomial:
    found = polynomial(size)
    assert found is not None, f"{size!r} is not a size"
    return found


def same_size(a: Size, b: Size) -> bool:
    """Whether two sizes are known to be equal."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return a is b or (_symbolic(a) - _symbolic(b)).constant == 0


def same_shape(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(same_size, a, b))


def is_one(size: Size) -> bool:
    return isinstance(size, int) and size == 1


def is_nonnegative(size: Size) -> bool:
    """Whether that is known."""
    return _symbolic(size).is_nonnegative


def is_near(position: Size) -> bool:
    """Whether it is known to be so small that sums of a few such cannot overflow."""
    known = _symbolic(position)
    return max(-known.low, known.high) <= 16 * _LONGEST


def is_swept(size: Size) -> bool:
    return _symbolic(size).is_swept


def larger(a: Size, b: Size) -> Size:
    return _extreme(a, b, greatest=True)


def smaller(a: Size, b: Size) -> Size:
    return _extreme(a, b, greatest=False)


def _extreme(a: Size, b: Size, *, greatest: bool) -> Size:
    for high, low in ((a, b), (b, a)):
        if (_symbolic(high) - _symbolic(low)).is_nonnegative:
            return high if greatest else low
    [node] = add_equation(expr.maximum if greatest else expr.minimum, [a, b], [Spec((), INT64)])
    pick, x, y = max if greatest else min, _symbolic(a), _symbolic(b)
    node.polynomial = Polynomial.unknown(pick(x.low, y.low), pick(x.high, y.high))
    return Tracer(node, weak=True)


def quotient(dividends: Sequence[Size], divisors: Sequence[Size]) -> Size:
    """One product over another, rounded down, and static where the dynamic sizes cancel."""
    above, below = list(dividends), []
    for size in divisors:
        shared = [i for i, other in enumerate(above) if same_size(size, other)]
        if shared and not isinstance(size, int):
            del above[shared[0]]
        else:
            below.append(size)
    top, bottom = product(above), product(below)
    ratio = _symbolic(top).ratio(_symbolic(bottom))
    return top // bottom if ratio is None else ratio


def product(sizes: Iterable[Size]) -> Size:
    factors: list[Any] = [size for size in sizes if not is_one(size)]
    return math.prod(factors[1:], start=factors[0]) if factors else 1


def require(condition: Any, message: str, kind: str = "shape") -> None:
    """Raises `message` now if `condition` is false, or else at run time. `kind` is `check`'s."""
    if isinstance(condition, Tracer):
        add_equation(expr.check, [condition, message, kind], [], has_effects=True)
    elif not condition:
        raise BadValue(message)


def require_at_least(a: Size, b: Size, message: str, kind: str) -> None:
    if not (_symbolic(a) - _symbolic(b)).is_nonnegative:
        require(a >= b, message, kind)


def counter(lower: Size, upper: Size) -> Polynomial:
    """What is known of `i` in `range(lower, upper)`.

    One check in front of the loop spares those of the arithmetic on `i` inside it.
    """
    check_fit([lower, upper])
    start, stop = _symbolic(lower), _symbolic(upper)
    low = start.low if isinstance(lower, int) else max(start.low, -_LONGEST)
    high = stop.high if isinstance(upper, int) else min(stop.high, _LONGEST)
    if (low, high) != (start.low, stop.high):
        message = "the traced bounds of a loop must be within 2**52 of zero; make them static"
        require((lower >= upper) | ((lower >= low) & (upper <= high)), message, "int64")
    last = stop - Polynomial.of(1)
    if low != start.low or start.high > high:
        return Polynomial.unknown(low, max(high - 1, low), last)
    return start + Polynomial.unknown(0, max(high - 1 - low, 0), last - start)


def common_size(a: Size, b: Size, message: str) -> Size:
    """The size that two must both be: the static one, if either is."""
    if not same_size(a, b):
        require(a == b, message)
    return b if isinstance(b, int) else a


def stretched(size: Size, wanted: Size, message: str, *, either: bool = False) -> Size:
    """`common_size`, where NumPy would also broadcast a `size` of 1, or `either` of them."""
    if same_size(size, wanted):
        return wanted if isinstance(wanted, int) else size
    valid: Any = size == wanted
    for one in [size, wanted][: 1 + either]:
        if isinstance(one, Tracer):
            valid = valid | (one == 1)
    require(valid, message)
    require(size == wanted, _STRETCHED, "size")
    return wanted if isinstance(wanted, int) else size


def common_to_all(found: Sequence[Size], what: str) -> Size:
    """The size that several must all be."""
    message = f"{what} must be equal, got {describe(found)}"
    return functools.reduce(lambda a, b: common_size(a, b, message), found)


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    """NumPy's rule, except that a dynamic axis never stretches, even when its size is 1."""
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if is_one(result[axis]):
                result[axis] = size
            elif not is_one(size) and not same_size(size, result[axis]):
                listed = " ".join(map(describe, shapes))
                message = f"operands could not be broadcast together with shapes {listed}"
                result[axis] = stretched(result[axis], size, message, either=True)
    return tuple(result)


def wrap_position(position: Size, size: Size, axis: int = 0) -> Size:
    """Counts a negative position from the end. What is not checked now is checked at run time."""
    if isinstance(position, int):
        if isinstance(size, int) and not -size <= position < size:
            raise BadIndex(f"index {position} is out of bounds for axis {axis} with size {size}")
        return position + size if position < 0 else position
    if is_nonnegative(position):
        return position
    [node] = add_equation(
        lambda i, n: expr.select(i < 0, i + n, i), [position, size], [Spec((), INT64)]
    )
    return Tracer(node, weak=True)
