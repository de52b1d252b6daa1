"""The primitives that compute. NumPy's functions are written with these and those of `layout`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pullback.dialect.errors import BadType, NotTraceable
from pullback.dialect.value import Value
from pullback.passes.analysis import shapes
from pullback.passes.builders import tensors
from pullback.passes.builders.generics import generic, loop_index
from pullback.passes.ir import expr, types
from pullback.passes.ir.access import Access, fixed
from pullback.passes.ir.expr import Expr
from pullback.runtime.arrays import as_array
from pullback.trace import dtypes
from pullback.trace.dispatch import cells_in, direct
from pullback.trace.dtypes import INT64, DType, element_type
from pullback.trace.emission import index, indices, literal
from pullback.trace.graph import Array, Node, Picked, Spec, substitute
from pullback.trace.polynomials import GREATEST
from pullback.trace.recording import add_equation, constant
from pullback.trace.sizes import broadcast_shapes, is_one, measure, require_at_least
from pullback.trace.tracer import Size, Tracer, is_weak
from pullback.trace.values import constant_value

Scalars = Callable[..., Any]


def record(build: Callable[..., Any], *arguments: Any, like: Spec) -> Tracer:
    """An array that `build(*arguments)` makes in the IR, once each tracer in those is an Expr.

    `build` runs after tracing, so it must get every traced array and size as an argument.
    """
    return record_many(build, *arguments, like=[like])[0]


def record_many(build: Callable[..., Any], *arguments: Any, like: Sequence[Spec]) -> list[Tracer]:
    """`record` for several results. A size of None is measured on the result."""
    nodes = add_equation(build, arguments, like)
    for node in nodes:
        measure_unknown_sizes(node)
    return [Tracer(node) for node in nodes]


def measure_unknown_sizes(node: Node) -> None:
    sizes: Sequence[Size | None] = node.shape
    node.shape = tuple(measure(node, a) if size is None else size for a, size in enumerate(sizes))


def asarray(x: Any, dtype: Any = None) -> Tracer:
    """Anything array-like as a traced array. A tracer of that dtype is returned itself."""
    x = direct(x)
    if isinstance(x, Tracer):
        return x if dtype is None else astype(x, dtype)
    if isinstance(x, list | tuple) and (whole := whole_of(x)) is not None:
        return asarray(whole, dtype)
    if isinstance(x, list | tuple) and cells_in(x := substitute(x, direct)):
        stacked: Any = np.stack([asarray(item, dtype) for item in x])
        return stacked  # type: ignore[no-any-return]
    array = np.asarray(
        x if isinstance(x, int | float | complex | list | tuple) else plain_array(x), dtype
    )
    return Tracer(constant(array), weak=dtype is None and is_weak(x))


def whole_of(items: Sequence[Any]) -> Tracer | None:
    """The vector of which these are all the elements, in order."""
    if not items or not isinstance(items[0], Tracer) or not (first := items[0].node.element_of):
        return None
    origins = (isinstance(x, Tracer) and x.node.element_of for x in items)
    is_whole = first[0].shape == (len(items),) and all(
        x == (first[0], k) for k, x in enumerate(origins)
    )
    return Tracer(first[0]) if is_whole else None


def plain_array(x: Any) -> Array:
    """`x` as an ndarray, unless its operators mean something else."""
    is_subclass = isinstance(x, np.ndarray) and type(x) is not np.ndarray  # np.ma imports slowly
    if is_subclass and isinstance(x, np.ma.MaskedArray | np.matrix):
        raise NotTraceable(f"a {type(x).__name__} cannot be traced; convert it to a plain ndarray")
    return as_array(x)


def known(x: Any) -> Array | None:
    """The elements of `x`, if they are known while tracing and have no derivative."""
    if not isinstance(x, Tracer):
        return None if cells_in(x) else np.asarray(x)
    return constant_value(x.node)


def promotion_type(x: Any) -> Any:
    """What `ufunc.resolve_dtypes` takes for an operand: a dtype, or `int` or `float` if weak."""
    x = asarray(x) if isinstance(x, list | tuple) else direct(x)
    dtype = x.dtype if isinstance(x, Tracer) else np.asarray(x).dtype
    if type(x) is int:
        return int
    return {"i": int, "f": float, "c": complex}.get(dtype.kind, dtype) if is_weak(x) else dtype


def loop_dtypes(ufunc: np.ufunc, operands: Sequence[Any]) -> list[DType]:
    """The dtypes that `ufunc` converts its operands to, and then those of its results."""
    kinds = [promotion_type(operand) for operand in operands]
    if all(isinstance(kind, type) for kind in kinds):  # NumPy would compare those as objects
        kinds = [np.dtype(kind) for kind in kinds]
    return [*map(dtypes.supported, ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout)))]


def result_type(*operands: Any) -> DType:
    """`np.result_type` of arrays and numbers, traced or not."""
    kinds = map(promotion_type, operands)
    return dtypes.supported(np.result_type(*(k() if isinstance(k, type) else k for k in kinds)))


def fits(array: Tracer, dtype: DType) -> bool:
    """Whether `array` has that dtype, or is a Python number that would take it on."""
    return array.dtype == dtype or (array.weak and result_type(dtype.type(0), array) == dtype)


def astype(x: Tracer, dtype: Any) -> Tracer:
    source, target = x.dtype, dtypes.supported(dtype)
    if source == target:
        return Tracer(x.node) if x.weak else x
    if source.kind == "c" and target.kind not in "cb":
        raise BadType(f"converting {source} to {target} would drop the imaginary part; take .real")
    if x.node.scope is None and (value := x.node.value) is not None:
        with np.errstate(invalid="ignore", over="ignore"):
            return asarray(value.item() if x.weak else value, target)
    if x.weak and source == INT64 and target.kind in "iu":
        limits = np.iinfo(target)
        message = f"a Python integer is out of bounds for {target}"
        require_at_least(x, limits.min, message, "overflow")
        require_at_least(min(limits.max, GREATEST), x, message, "overflow")
    return elementwise(lambda a: dtypes.convert(a, source, target), x, dtype=target)


class Operand(NamedTuple):
    """An array, and the loop that moves along each of its axes. None stays at position 0."""

    array: Tracer
    loops: Sequence[int | None]

    @classmethod
    def broadcast(cls, array: Tracer, rank: int) -> "Operand":
        """Aligned with the last of `rank` loops, as NumPy broadcasts."""
        return cls(array, range(rank - array.ndim, rank))

    def resolve(self, sizes: Sequence[Size]) -> tuple[Node, list[int | None]]:
        """The array that holds the elements, behind any transposes and broadcasts."""
        node = self.array.node
        loops = [
            None if loop is None or (is_one(size) and not is_one(sizes[loop])) else loop
            for loop, size in zip(self.loops, node.shape, strict=True)
        ]
        if node.source is None:
            return node, loops
        return node.source[0], [None if axis is None else loops[axis] for axis in node.source[1]]


def loop_nest(
    sizes: Sequence[Size],
    operands: Sequence[Operand],
    kept: Sequence[int],
    results: Sequence[tuple[DType, Any]],
    build: Callable[..., Sequence[Value]],
) -> list[Tracer]:
    """One `linalg.generic`, whose results have an axis for each loop in `kept`.

    Each result is a dtype and the number that it starts from, or None if no loop is reduced.
    `build` gets an element of each operand, then of each result that has a start, and returns an
    element per result. It may call `loop_index`.
    """
    resolved = [operand.resolve(sizes) for operand in operands]
    # Constants go inside the body, where the rules of differentiation can see them.
    inline = [node.value if node.scope is None and not node.shape else None for node, _ in resolved]
    read = [entry for entry, value in zip(resolved, inline, strict=True) if value is None]
    maps = [loops for _, loops in read]
    axes = {loop: (k, axis) for k, loops in enumerate(maps) for axis, loop in enumerate(loops)}

    def body(elements: Sequence[Any]) -> Sequence[Value]:
        rest = iter(elements)
        ins = [next(rest) if value is None else literal(value) for value in inline]
        so_far = zip(rest, results, strict=True)
        return build(*ins, *(x for x, (_, start) in so_far if start is not None))

    def emit(values: list[Expr], given: list[Any]) -> Sequence[Value]:
        if not given:
            ins = [tensors.extract(v, [0] * v.rank) if v.rank else v for v in values]
            starts = [None if n is None else expr.constant(n, element_type(d)) for d, n in results]
            return body([*ins, *starts])
        trips = [
            expr.as_index(shapes.dim(values[axes[loop][0]], axes[loop][1]))
            if size is None
            else index(size)
            for loop, size in enumerate(given)
        ]
        shape = [trips[loop] for loop in kept]
        outs = [
            tensors.empty(shape, element_type(dtype))
            if start is None
            else tensors.full(shape, start, element_type(dtype))
            for dtype, start in results
        ]
        ins_ = [
            Access(value, [fixed() if loop is None else loop for loop in loops])
            for value, loops in zip(values, maps, strict=True)
        ]
        return generic(trips, ins_, [Access(out, kept) for out in outs], body)

    given = [None if d in axes and isinstance(s, Tracer) else s for d, s in enumerate(sizes)]
    specs = [Spec([sizes[loop] for loop in kept], dtype) for dtype, _ in results]
    return record_many(emit, [node for node, _ in read], given, like=specs)


def elementwise(build: Scalars, *operands: Any, dtype: Any = None) -> Tracer:
    """Broadcasts the operands and maps scalar code, on Exprs, over them. Nothing is promoted.

    The result has `dtype`, by default that of the first operand.
    """
    arrays = [asarray(operand) for operand in operands]
    shape = broadcast_shapes(*(array.shape for array in arrays))
    [result] = loop_nest(
        shape,
        [Operand.broadcast(array, len(shape)) for array in arrays],
        range(len(shape)),
        [(arrays[0].dtype if dtype is None else dtypes.supported(dtype), None)],
        lambda *elements: [build(*elements)],
    )
    origins = [array.node.picked for array in arrays if array.shape]
    if len(masks := {origin and origin.mask for origin in origins}) == 1 and (mask := masks.pop()):
        wholes = [Tracer(x.node.picked.whole) if x.node.picked else x for x in arrays]
        result.node.picked = Picked(elementwise(build, *wholes, dtype=dtype).node, mask)
    return result


def reduce(combine: Scalars, x: Tracer, axes: Sequence[int], start: Any) -> Tracer:
    """Folds `combine(so_far, element)` along the non-negative `axes`, from the number `start`."""
    if axes and (origin := x.node.picked):
        whole, mask = map(Tracer, origin)
        x = elementwise(expr.select, mask, whole, asarray(start, x.dtype), dtype=x.dtype)
        axes = range(x.ndim)
    return loop_nest(
        x.shape,
        [Operand.broadcast(x, x.ndim)],
        [axis for axis in range(x.ndim) if axis not in axes],
        [(x.dtype, start)],
        lambda element, so_far: [combine(so_far, element)],
    )[0]


def contract(sizes: Sequence[Size], a: Operand, b: Operand, kept: Sequence[int]) -> Tracer:
    """Sums the products of two arrays of one dtype, over the loops that are not `kept`."""
    dtype = a.array.dtype

    def accumulate(x: Expr, y: Expr, so_far: Expr) -> list[Expr]:
        return [so_far | (x & y) if dtype.kind == "b" else so_far + x * y]

    return loop_nest(sizes, [a, b], kept, [(dtype, 0)], accumulate)[0]


def full(shape: Sequence[Size], scalar: Any) -> Tracer:
    """An array of one repeated scalar, whose dtype it has."""
    scalar = asarray(scalar)
    if not shape:
        return Tracer(scalar.node)
    spec = Spec(shape, scalar.dtype)
    result = record(lambda sizes, x: tensors.full(indices(sizes), x), shape, scalar, like=spec)
    result.node.source = scalar.node, []
    return result


def iota(shape: Sequence[Size], axis: int) -> Tracer:
    """Each element's position along `axis`, as `int64`."""

    def position() -> list[Expr]:
        return [loop_index(axis).astype(types.integer(64))]

    return loop_nest(shape, [], range(len(shape)), [(INT64, None)], position)[0]
