"""Loss functions."""

from typing import Any

import numpy as np

from pullback.frontends.torch.aten.indexing import picked
from pullback.frontends.torch.aten.reductions import mean
from pullback.frontends.torch.aten.table import rule
from pullback.numpy.arguments import Traced, detached, traced
from pullback.numpy.special import log_expit
from pullback.trace.graph import Spec
from pullback.trace.primitives import elementwise
from pullback.trace.sizes import require

_NONE, _MEAN = 0, 1  # and 2 is the sum


def _reduced(losses: Traced, reduction: int, weight: Traced | None = None) -> Traced:
    losses = losses if weight is None else losses * weight
    if reduction == _NONE:
        return losses
    return mean(losses, tuple(range(losses.ndim))) if reduction == _MEAN else np.sum(losses)


rule("mse_loss")(lambda out, x, target, reduction: _reduced(np.square(x - target), reduction))


def _huber(error: Traced, delta: float, scale: float) -> Traced:
    parabola, line = 0.5 * error * error, delta * (abs(error) - 0.5 * delta)
    return np.where(abs(error) <= delta, parabola, line) * scale


@rule("huber_loss")
def huber(out: Spec, x: Traced, target: Traced, reduction: int, delta: float) -> Traced:
    return _reduced(_huber(x - target, delta, 1), reduction)


@rule("smooth_l1_loss")
def smooth_l1(out: Spec, x: Traced, target: Traced, reduction: int, beta: float) -> Traced:
    return _reduced(_huber(x - target, beta, 1 / beta) if beta else abs(x - target), reduction)


@rule("soft_margin_loss")
def soft_margin(out: Spec, x: Traced, target: Traced, reduction: int) -> Traced:
    return _reduced(-elementwise(log_expit, x * traced(target, x.dtype)), reduction)


@rule("binary_cross_entropy_with_logits")
def cross_entropy_of_logits(
    out: Spec, x: Traced, target: Traced, weight: Any, positive_weight: Any, reduction: int
) -> Traced:
    x, target = traced(x, out.dtype), traced(target, out.dtype)
    surprise = -elementwise(log_expit, x)
    if positive_weight is not None:
        surprise = surprise * (1 + (positive_weight - 1) * target)
    return _reduced((1 - target) * x + surprise, reduction, weight)


@rule("binary_cross_entropy")
def cross_entropy(out: Spec, p: Traced, target: Traced, weight: Any, reduction: int) -> Traced:
    """PyTorch keeps each logarithm above -100, and the slope's `p * (1 - p)` above 1e-12."""
    require(np.all((p >= 0) & (p <= 1)), "binary_cross_entropy takes probabilities in [0, 1]")

    def loss(q: Traced) -> Traced:
        low, high = np.maximum(np.log1p(-q), -100), np.maximum(np.log(q), -100)
        return (target - 1) * low - target * high

    fixed = detached(p)
    is_flat = fixed * (1 - fixed) < 1e-12
    slope = (fixed - detached(target)) * 1e12
    losses = np.where(is_flat, loss(fixed) + slope * (p - fixed), loss(np.where(is_flat, 0.5, p)))
    return _reduced(losses, reduction, weight)


@rule("nll_loss_forward nll_loss2d_forward")
def negative_log_likelihood(
    out: Spec, x: Traced, target: Traced, weight: Any, reduction: int, ignored: int
) -> tuple[Traced, Traced]:
    if x.ndim == 1:
        x, target = x[None], target.ravel()
    counts = target != ignored
    classes = traced(np.where(counts, target, 0), np.int64)
    weights = np.where(counts, x.dtype.type(1) if weight is None else weight[classes], 0)
    losses = np.where(counts, -picked(x, 1, classes[:, None])[:, 0] * weights, 0)
    total = np.sum(weights)
    if reduction == _NONE:
        return losses, np.zeros_like(total)
    return np.sum(losses) / (total if reduction == _MEAN else 1), total
