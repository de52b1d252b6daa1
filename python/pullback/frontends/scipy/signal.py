"""`scipy.signal`: convolutions, and recursive filters."""

from typing import Any

import numpy as np
from scipy import fft, signal

from pullback.dialect.errors import BadValue
from pullback.frontends.scipy.windows import correlated
from pullback.numpy.arguments import (
    Traced,
    axes_of,
    by_library,
    inexact,
    one_of,
    only,
    promoted,
    static,
    traced,
)
from pullback.numpy.fourier import transform
from pullback.trace.sizes import require
from pullback.trace.table import implements
from pullback.transforms.implicit import linear_solution

_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}
_FFT_FROM = 256  # elements of the smaller array, past which a direct sum takes longer


def _operands(in1: Any, in2: Any, mode: str, axes: Any = None) -> tuple[Traced, Traced]:
    """In the mode "valid", the larger array comes first."""
    one_of("mode", mode, "full", "same", "valid")
    a, b = promoted(in1, in2)
    if a.ndim != b.ndim:
        raise BadValue("in1 and in2 should have the same dimensionality")
    pairs = [(a.shape[k], b.shape[k]) for k in axes_of(a, axes)]
    if mode != "valid" or all(static(n, mode) >= static(m, mode) for n, m in pairs):
        return a, b
    if any(n > m for n, m in pairs):
        raise BadValue("for 'valid' mode, one must be at least as large in every dimension")
    return b, a


def _margins(kernel: Traced, mode: str) -> list[tuple[Any, Any]]:
    return [
        {"full": (m - 1, m - 1), "same": (m // 2, (m - 1) // 2), "valid": (0, 0)}[mode]
        for m in kernel.shape
    ]


@implements("scipy.signal.fftconvolve", "scipy.signal.oaconvolve")
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Traced:
    a, b = _operands(inexact(in1), inexact(in2), mode, axes)
    axes, is_real = [*axes_of(a, axes)], a.dtype.kind != "c"
    fulls = [static(a.shape[k] + b.shape[k] - 1, "fftconvolve") for k in axes]
    sizes, kind = [fft.next_fast_len(n, is_real) for n in fulls], "rfft" if is_real else "fft"
    spectrum = transform(kind, a, sizes, axes) * transform(kind, b, sizes, axes)
    kept = [slice(None)] * a.ndim
    for k, n in zip(axes, fulls, strict=True):
        count = {"full": n, "same": a.shape[k], "valid": a.shape[k] - b.shape[k] + 1}[mode]
        kept[k] = slice((n - count) // 2, (n - count) // 2 + count)
    found = transform(f"i{kind}", spectrum, sizes, axes)[tuple(kept)]
    if mode == "same":  # also along an axis that only broadcasts
        found = found[
            tuple(
                slice((n - m) // 2, (n - m) // 2 + m)
                for n, m in zip(found.shape, a.shape, strict=True)
            )
        ]
    return found.copy()


@implements("scipy.signal.convolve")
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Traced:
    one_of("method", method, "auto", "direct", "fft")
    a, b = _operands(in1, in2, mode)
    is_large = (a.size > _FFT_FROM) is True and (b.size > _FFT_FROM) is True
    if a.dtype.kind in "fc" and (method == "fft" or (method == "auto" and is_large)):
        return fftconvolve(a, b, mode)
    return correlated(a, np.flip(b), _margins(b, mode)) if a.ndim else a * b


@implements("scipy.signal.correlate")
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Traced:
    return convolve(in1, np.flip(traced(in2)).conj(), mode, method)


@implements("scipy.signal.convolve2d")
def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Traced:
    one_of("boundary", boundary, *_BOUNDARIES)
    a, b = _operands(in1, in2, mode)
    if a.ndim != 2:
        raise BadValue("convolve2d inputs must both be 2-D arrays")
    value = {"constant_values": fillvalue} if boundary == "fill" else {}
    return correlated(a, np.flip(b), _margins(b, mode), _BOUNDARIES[boundary], **value)


@implements("scipy.signal.correlate2d")
def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Traced:
    """Unlike `correlate`, it puts the middle of an even window before the centre."""
    return np.flip(
        convolve2d(np.flip(traced(in1)), traced(in2).conj(), mode, boundary, fillvalue)
    ).copy()


def _weighted_history(x: Traced, weights: Traced) -> Traced:
    """Along the last axis: the sum of `weights[k] * x[i - k]`."""
    margins = [*[(0, 0)] * (x.ndim - 1), (weights.size - 1, 0)]
    return correlated(x, weights[::-1].reshape(*[1] * (x.ndim - 1), -1), margins)


def _recursion(drive: Traced, is_adjoint: bool, a: Traced) -> Traced:
    def run(a: Any, x: Any) -> Any:
        step = -1 if is_adjoint else 1  # the adjoint runs back in time
        return signal.lfilter(np.ones(1, x.dtype), a.conj() if is_adjoint else a, x[..., ::step])[
            ..., ::step
        ]

    return by_library(run, a, drive, like=drive.spec)


@implements("scipy.signal.lfilter")
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """The `y` whose history, weighted by `a`, equals that of `x`, weighted by `b`."""
    b, a, x, *state = promoted(*map(inexact, (b, a, x, *([] if zi is None else [zi]))))
    b, a, x = np.atleast_1d(b), np.atleast_1d(a), np.moveaxis(x, axis, -1)
    require(a[0] != 0, "the first coefficient of `a` must not be zero")
    b, a, n = b / a[0], a / a[0], x.shape[-1]
    extra = 0 if zi is None else max(static(a.size, "lfilter"), static(b.size, "lfilter")) - 1
    lead = [(0, 0)] * (x.ndim - 1)
    drive = _weighted_history(np.pad(x, [*lead, (0, extra)]), b)
    if state:
        drive = drive + np.pad(np.moveaxis(state[0], axis, -1), [*lead, (0, n)])
    y = drive[..., :n]
    if (a.size == 1) is not True:
        y = linear_solution(_recursion, _weighted_history, [a], y)
    if not state:
        return np.moveaxis(y, -1, axis).copy()
    final = (drive - _weighted_history(np.pad(y, [*lead, (0, extra)]), a))[..., n:]
    return np.moveaxis(y, -1, axis).copy(), np.moveaxis(final, -1, axis).copy()


@implements("scipy.signal.sosfilt")
def sosfilt(sos: Any, x: Any, axis: int = -1) -> Traced:
    for section in np.atleast_2d(traced(sos)):
        x = lfilter(section[:3], section[3:], x, axis)
    return x


@implements("scipy.signal.filtfilt")
def filtfilt(
    b: Any, a: Any, x: Any, axis: int = -1, padtype: Any = "odd", padlen: Any = None
) -> Traced:
    """Each pass starts as if its first sample had always been there."""
    only("padtype", padtype, "odd", "even", "constant", None)
    b, a, x = (
        np.atleast_1d(inexact(b)),
        np.atleast_1d(inexact(a)),
        np.moveaxis(inexact(x), axis, -1),
    )
    edge = 0 if padtype is None else 3 * max(a.size, b.size) if padlen is None else padlen
    require(x.shape[-1] > edge, "the input of filtfilt must be longer than padlen")
    margins = [*[(0, 0)] * (x.ndim - 1), (edge, edge)]
    ends, mirrored = np.pad(x, margins, "edge"), np.pad(x, margins, "reflect")
    y = {"odd": 2 * ends - mirrored, "even": mirrored}.get(padtype, ends)
    for _ in range(2):
        y = (lfilter(b, a, y - y[..., :1]) + y[..., :1] * (b.sum() / a.sum()))[..., ::-1]
    return np.moveaxis(y[..., edge : edge + x.shape[-1]], -1, axis).copy()
