"""`numpy.fft` and `scipy.fft`. NumPy transforms, and the adjoint of each is its inverse."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pullback.dialect.errors import BadType, BadValue
from pullback.numpy.arguments import Traced, axis_of, by_library, on_axis, one_of, replaced, traced
from pullback.trace import layout
from pullback.trace.custom import with_derivative
from pullback.trace.dtypes import part_dtype
from pullback.trace.graph import Spec
from pullback.trace.primitives import full, iota
from pullback.trace.sizes import as_size, require, same_size, smaller
from pullback.trace.table import implements
from pullback.trace.tracer import Size

Linear = Callable[[Traced], Traced]

_OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _linear(name: str, x: Traced, y: Traced, apply: Linear, transposed: Linear) -> Traced:
    return with_derivative(
        name, [y], [x], lambda _, __, d: [apply(*d)], lambda _, __, ct, ___: [transposed(*ct)]
    )[0]


def _along(name: str, axes: Sequence[int], norm: str, x: Any, n: Any = None) -> Any:
    for axis in axes:
        x = getattr(np.fft, name)(x, n if n is None else np.ravel(n)[0], axis, norm)
    return x


def _run(name: str, axes: Sequence[int], norm: str, like: Spec, x: Traced, *n: Size) -> Traced:
    """Axes count from the end, so that one call serves all the lanes of a `vmap`."""
    run = partial(_along, name, [axis - x.ndim for axis in axes], norm)
    if n and isinstance(n[0], int):
        run, n = partial(run, n=n[0]), ()
    return by_library(run, x, *n, like=like, batching="expand_dims")


def _complex(x: Traced, axes: Sequence[int], norm: str, *, inverse: bool) -> Traced:
    x, name = traced(x, np.result_type(_floats(x), np.complex64)), "ifft" if inverse else "fft"
    apply = partial(_complex, axes=axes, norm=norm, inverse=inverse)
    transposed = partial(_complex, axes=axes, norm=_OPPOSITE[norm], inverse=not inverse)
    return _linear(name, x, _run(name, axes, norm, x.spec, x), apply, transposed) if axes else x


def _floats(x: Traced) -> Any:
    return np.float64 if x.dtype.kind in "biu" else np.result_type(x.dtype, np.float32)


def _doubled(modes: Traced, axis: int, n: Size, factor: float) -> Traced:
    """Scales the modes that also stand for their conjugates."""
    k = iota(modes.shape, axis)
    return np.where((k > 0) & (2 * k < n), modes * factor, modes)


def _from_real(x: Traced, axis: int, norm: str) -> Traced:
    x, n = traced(x, _floats(x)), x.shape[axis]
    like = Spec(replaced(x.shape, axis, n // 2 + 1), np.result_type(x.dtype, np.complex64))
    return _linear(
        "rfft",
        x,
        _run("rfft", [axis], norm, like, x),
        lambda d: _from_real(d, axis, norm),
        lambda ct: _to_real(_doubled(ct, axis, n, 0.5), axis, _OPPOSITE[norm], n),
    )


def _to_real(x: Traced, axis: int, norm: str, n: Size) -> Traced:
    x = traced(x, np.result_type(_floats(x), np.complex64))
    like = Spec(replaced(x.shape, axis, n), part_dtype(x.dtype))
    return _linear(
        "irfft",
        x,
        _run("irfft", [axis], norm, like, x, n),
        lambda d: _to_real(d, axis, norm, n),
        lambda ct: _doubled(_from_real(ct, axis, _OPPOSITE[norm]), axis, n, 2),
    )


def _resized(x: Traced, axis: int, n: Size) -> Traced:
    """Cut short, or padded with zeros."""
    if same_size(n, x.shape[axis]):
        return x
    kept = x[on_axis(axis, slice(smaller(n, x.shape[axis])))]
    padded = full(replaced(x.shape, axis, n), x.dtype.type(0))
    return layout.write_box(padded, [layout.Window(0, size) for size in kept.shape], kept)


def transform(kind: str, x: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Traced:
    """The function of that name with an `n` at its end."""
    x, norm = traced(x), "backward" if norm is None else norm
    one_of("norm", norm, *_OPPOSITE)
    s, axes = ([given] if isinstance(given, int) else given for given in (s, axes))
    axes = [axis_of(x, k) for k in (range(-len(s or x.shape), 0) if axes is None else axes)]
    s = [None] * len(axes) if s is None else [*s]
    if len(s) != len(axes):
        raise BadValue("a transform takes one size for each of its axes")
    if kind in ("hfft", "ihfft"):
        real_kind, opposite = "irfft" if kind == "hfft" else "rfft", _OPPOSITE[norm]
        y = transform(real_kind, x.conj() if kind == "hfft" else x, s, axes, opposite)
        return y.conj()
    if kind == "irfft" and s[-1] is None:
        s[-1] = 2 * (x.shape[axes[-1]] - 1)
    is_whole = (n is None or (n == -1) is True for n in s)
    sizes = [x.shape[k] if w else as_size(n) for k, n, w in zip(axes, s, is_whole, strict=True)]
    for k, (axis, n) in enumerate(zip(axes, sizes, strict=True), 1):
        require(n > 0, "invalid number of FFT data points")
        x = _resized(x, axis, n // 2 + 1 if kind == "irfft" and k == len(axes) else n)
    if kind == "irfft":
        x = _complex(x, axes[:-1], norm, inverse=True)
        return _to_real(x, axes[-1], norm, sizes[-1])
    if kind == "rfft":
        if x.dtype.kind == "c":
            raise BadType("rfft takes real numbers; use fft for complex ones")
        x = _from_real(x, axes.pop(), norm)
    return _complex(x, axes, norm, inverse=kind == "ifft")


def _register(kind: str) -> None:
    def one(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Traced:
        if n is not None:
            require(as_size(n) > 0, "invalid number of FFT data points")
        return transform(kind, a, [n], [axis], norm)

    def two(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Traced:
        return transform(kind, a, s, axes, norm)

    def any_number(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Traced:
        return transform(kind, a, s, axes, norm)

    for suffix, function in (("", one), ("2", two), ("n", any_number)):
        if not suffix or "h" not in kind:
            implements(f"numpy.fft.{kind}{suffix}")(function)
        implements(f"scipy.fft.{kind}{suffix}")(partial(_as_in_scipy, function))


def _as_in_scipy(
    function: Any, x: Any, *args: Any, overwrite_x: bool = False, workers: Any = None, **named: Any
) -> Traced:
    return function(x, *args[:3], **named)


for _kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _register(_kind)


def _shifted(sign: int, x: Any, axes: Any = None) -> Traced:
    x = traced(x)
    axes = range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], tuple(axes))


def _frequencies(n: Any, d: Any = 1.0, *, is_real: bool) -> Traced:
    n = as_size(n)
    k: Traced = iota([n // 2 + 1 if is_real else n], 0)
    return (k if is_real else np.where(2 * k < n, k, k - n)) * (1.0 / (n * d))


for _library in ("numpy", "scipy"):
    implements(f"{_library}.fft.fftshift")(partial(_shifted, 1))
    implements(f"{_library}.fft.ifftshift")(partial(_shifted, -1))
    implements(f"{_library}.fft.fftfreq")(partial(_frequencies, is_real=False))
    implements(f"{_library}.fft.rfftfreq")(partial(_frequencies, is_real=True))
