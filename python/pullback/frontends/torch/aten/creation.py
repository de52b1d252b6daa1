"""New arrays, copies and conversions."""

from typing import Any

import numpy as np

from pullback.frontends.torch.aten.table import movement, rule, with_value
from pullback.numpy.arguments import Traced, detached, kind_of, traced
from pullback.trace import layout
from pullback.trace.graph import Spec
from pullback.trace.primitives import iota


def filled(out: Spec, value: Any) -> Traced:
    return layout.broadcast_to(traced(value, out.dtype), out.shape)


movement("zeros zeros_like new_zeros zero _efficientzerotensor")(lambda out, *_: filled(out, 0))
movement("ones ones_like new_ones")(lambda out, *_: filled(out, 1))
movement("full full_like new_full fill scalar_tensor")(lambda out, *args: filled(out, args[-1]))
movement("empty empty_like empty_permuted empty_strided new_empty new_empty_strided")(
    lambda out, *_: filled(out, 0)
)
movement("clone _to_copy lift_fresh lift_fresh_copy")(lambda out, x: traced(x))
movement("detach")(lambda out, x: detached(x))
movement("_overwrite")(lambda out, old, new: with_value(old, new))
movement("_local_scalar_dense")(lambda out, x: layout.reshape(x, ()))
movement("eye")(lambda out, *_: iota(out.shape, 0) == iota(out.shape, 1))


@movement("copy")
def copy(out: Spec, x: Traced, source: Any, non_blocking: bool = False) -> Traced:
    return filled(out, source)


@rule("arange")
def arange(out: Spec, *bounds: Any, step: Any = 1) -> Traced:
    start, _, step = (0, *bounds, step) if len(bounds) == 1 else (*bounds, step)[:3]
    wide = np.float64 if kind_of(out.dtype) == "f" else np.int64
    return traced(start, wide) + traced(step, wide) * traced(iota(out.shape, 0), wide)


@rule("linspace")
def linspace(out: Spec, start: Any, stop: Any, count: Any) -> Traced:
    first, last = (traced(traced(end, out.dtype), np.float64) for end in (start, stop))
    return np.linspace(first, last, count)


@rule("logspace")
def logspace(out: Spec, start: Any, stop: Any, count: Any, base: float) -> Traced:
    return base ** np.linspace(traced(start, np.float64), traced(stop, np.float64), count)
