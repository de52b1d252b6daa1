"""The primitives that slide a window over an array: convolutions and poolings."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pullback.passes.builders import tensors
from pullback.passes.builders.generics import generic
from pullback.passes.ir.access import Access, Index, as_affine, from_affine
from pullback.passes.ir.expr import Expr
from pullback.trace.dtypes import element_type
from pullback.trace.emission import indices
from pullback.trace.graph import Spec
from pullback.trace.layout import reshape
from pullback.trace.primitives import record
from pullback.trace.tracer import Size, Tracer


class Slide(NamedTuple):
    """The index `stride * position + dilation * tap`, where `position` and `tap` are loops."""

    position: int
    tap: int
    stride: int
    dilation: int


Indexing = Sequence[int | Slide]


def _index(entry: int | Slide) -> Index:
    if isinstance(entry, int):
        return entry
    position, tap, stride, dilation = entry
    return from_affine(as_affine(position) * stride + as_affine(tap) * dilation)


def fold_windows(
    combine: Callable[..., Expr],
    sizes: Sequence[Size],
    operands: Sequence[tuple[Tracer, Indexing]],
    result: tuple[Spec, Indexing],
    start: float,
) -> Tracer:
    """Folds `combine(so_far, an element of each operand)` over loops of these sizes."""
    (spec, written), read = result, [indexing for _, indexing in operands]

    def build(values: list[Expr], trips: list[Any], shape: list[Any]) -> Expr:
        ins = [Access(x, [*map(_index, at)]) for x, at in zip(values, read, strict=True)]
        first = tensors.full(indices(shape), start, element_type(spec.dtype))
        out = Access(first, [*map(_index, written)])
        return generic(indices(trips), ins, [out], lambda x: [combine(x[-1], *x[:-1])])[0]

    return record(build, [array for array, _ in operands], sizes, spec.shape, like=spec)


def convolve(
    x: Tracer,
    filters: Tracer,
    sizes: Sequence[Size],
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    *,
    transposed: bool,
) -> Tracer:
    """Correlates `x[batch, channel, *place]` with `filters[feature, channel, *tap]`, unpadded.

    The result has these spatial `sizes`. The `transposed` form takes `filters[channel, feature,
    *tap]`, and adds into the windows that the other one reads.
    """
    rank, (first, second, *taps) = len(sizes), filters.shape
    channels, features = (first // groups, second) if transposed else (second, first // groups)
    # A loop of one trip is left out, so that a depthwise or a plain convolution needs no reshape.
    inner = {"group": groups, "feature": features, "channel": channels}
    inner = {name: n for name, n in inner.items() if not (isinstance(n, int) and n == 1)}
    trips: dict[object, Size] = {
        "batch": x.shape[0],
        **{name: n for name, n in inner.items() if name != "channel"},
        **{("place", k): n for k, n in enumerate(x.shape[2:] if transposed else sizes)},
        **{name: n for name, n in inner.items() if name == "channel"},
        **{("tap", k): n for k, n in enumerate(taps)},
    }
    loop = {name: k for k, name in enumerate(trips)}
    places, window = ([loop[name, k] for k in range(rank)] for name in ("place", "tap"))
    slides = [*map(Slide, places, window, strides, dilations)]

    def laid_out(names: str, spatial: Sequence[Size], at: Indexing) -> tuple[list[Size], Indexing]:
        present = [name for name in names.split() if name in trips]
        return [*map(trips.__getitem__, present), *spatial], [*map(loop.__getitem__, present), *at]

    filter_axes = "group channel feature" if transposed else "group feature channel"
    x_shape, x_at = laid_out("batch group channel", x.shape[2:], places if transposed else slides)
    filter_shape, filter_at = laid_out(filter_axes, taps, window)
    shape, at = laid_out("batch group feature", sizes, slides if transposed else places)
    sums = fold_windows(
        lambda so_far, a, b: so_far + a * b,
        [*trips.values()],
        [(reshape(x, x_shape), x_at), (reshape(filters, filter_shape), filter_at)],
        (Spec(shape, x.dtype), at),
        0,
    )
    return reshape(sums, [x.shape[0], groups * features, *sizes])
