"""Softmax, attention and the normalization layers."""

import math
from typing import Any

import numpy as np

from pullback.frontends.torch.aten.reductions import count, mean
from pullback.frontends.torch.aten.table import along, axes, root, rule, spread
from pullback.numpy.arguments import Traced, detached, traced
from pullback.passes.ir.expr import rsqrt
from pullback.trace import layout
from pullback.trace.graph import Spec
from pullback.trace.primitives import elementwise, iota
from pullback.trace.sizes import same_size


def _peak(x: Traced, axis: int) -> Traced:
    """A shift that keeps `exp` in range. It cancels exactly, so it needs no derivative."""
    return np.max(detached(x), axis, keepdims=True, initial=-math.inf)


def _total(powers: Traced, axis: int) -> Traced:
    """One of them is 1. The bound shows that there is no pole, which costs the backward pass."""
    return np.maximum(np.sum(powers, axis, keepdims=True), 0.5)


@rule("_softmax")
def softmax(out: Spec, x: Traced, dim: int, half_to_float: bool) -> Traced:
    x, axis = along(x, dim)
    powers = np.exp(x - _peak(x, axis))
    return powers * (1 / _total(powers, axis))


@rule("_log_softmax")
def log_softmax(out: Spec, x: Traced, dim: int, half_to_float: bool) -> Traced:
    x, axis = along(x, dim)
    shifted = x - _peak(x, axis)
    return shifted - np.log(_total(np.exp(shifted), axis))


@rule("_safe_softmax")
def safe_softmax(out: Spec, x: Traced, dim: int, dtype: Any = None) -> Traced:
    """A row that is all masked out gives zeros."""
    x, axis = along(traced(x, out.dtype), dim)
    peak = _peak(x, axis)
    powers = np.exp(x - np.where(peak == -math.inf, 0, peak))
    return powers * (1 / _total(powers, axis))


@rule("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    out: Spec,
    query: Traced,
    key: Traced,
    value: Traced,
    dropout: float,
    is_causal: bool,
    attn_mask: Traced | None,
    scale: float | None,
) -> tuple[Traced, None]:
    if not same_size(query.shape[1], key.shape[1]):
        key, value = (np.repeat(x, query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query @ key.mT * traced(query.shape[-1] ** -0.5 if scale is None else scale, out.dtype)
    if is_causal:
        scores = np.where(iota(scores.shape[2:], 0) < iota(scores.shape[2:], 1), -math.inf, scores)
    if attn_mask is not None:
        scores = scores + traced(attn_mask, out.dtype)
    return safe_softmax(out, scores, -1) @ value, None


def _standardized(x: Traced, over: tuple[int, ...], eps: float) -> tuple[Traced, ...]:
    """`x` standardized, and its mean, its variance and the factor that divides by its spread."""
    centre = mean(x, over)
    deviations = x - centre
    variance = mean(deviations * deviations, over)
    factor = elementwise(rsqrt, variance + eps)
    return deviations * factor, centre, variance, factor


def _affine(x: Traced, weight: Traced | None, bias: Traced | None, axis: int | None) -> Traced:
    for term, combine in ((weight, np.multiply), (bias, np.add)):
        if term is not None:
            x = combine(x, term if axis is None else spread(term, axis, x.ndim))
    return x


@rule("native_layer_norm")
def layer_norm(out: Spec, x: Traced, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    y, centre, _, factor = _standardized(x, axes(x, range(-len(shape), 0)), eps)
    return _affine(y, weight, bias, None), centre, factor


@rule("native_group_norm")
def group_norm(out: Spec, x: Traced, weight: Any, bias: Any, *args: Any) -> Any:
    batch, channels, _, groups, eps = args
    grouped = layout.reshape(x, [batch, groups, channels // groups, *x.shape[2:]])
    y, centre, _, factor = _standardized(grouped, tuple(range(2, grouped.ndim)), eps)
    return _affine(layout.reshape(y, x.shape), weight, bias, 1), centre, factor


@rule("_native_batch_norm_legit.default")
def batch_norm(out: Spec, x: Traced, weight: Any, bias: Any, *args: Any) -> tuple[Traced, ...]:
    """The results end with the running statistics, if they are updated."""
    running_mean, running_variance, is_training, momentum, eps = args
    if not is_training:
        factor = spread(elementwise(rsqrt, running_variance + eps), 1, x.ndim)
        y = (x - spread(running_mean, 1, x.ndim)) * factor
        return _affine(y, weight, bias, 1), None, None
    over = (0, *range(2, x.ndim))
    y, centre, variance, factor = _standardized(x, over, eps)
    unbiased = variance * traced(count(x, over), x.dtype) / traced(count(x, over) - 1, x.dtype)
    updates = [
        (1 - momentum) * old + momentum * detached(new).ravel()
        for old, new in ((running_mean, centre), (running_variance, unbiased))
        if old is not None
    ]
    return _affine(y, weight, bias, 1), centre, factor, *updates


@rule("_native_batch_norm_legit.no_stats")
def batch_norm_alone(out: Spec, x: Traced, weight: Any, bias: Any, *args: Any) -> Any:
    return batch_norm(out, x, weight, bias, None, None, *args)


@rule("_native_batch_norm_legit_no_training")
def batch_norm_frozen(out: Spec, *args: Any) -> Any:
    return batch_norm(out, *args[:5], False, *args[5:])


@rule("_weight_norm_interface")
def weight_norm(out: Spec, direction: Traced, length: Traced, dim: int) -> tuple[Traced, Traced]:
    others = tuple(axis for axis in range(direction.ndim) if axis != dim % direction.ndim)
    norms = root(np.sum(direction * direction, others, keepdims=True))
    return direction * (length / norms), norms
