"""Operators that are recorded as the simpler ones that they consist of."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table

from pullback.frontends.torch.coverage import DECOMPOSED

aten = torch.ops.aten


def _split_with_sizes(x: Any, sizes: Sequence[Any], dim: int = 0) -> list[Any]:
    pieces, start = [], 0
    for size in sizes:
        pieces.append(aten.slice(x, dim, start, start + size))
        start += size
    return pieces


def _split(x: Any, size: Any, dim: int = 0) -> list[Any]:
    count = max(int((x.shape[dim] + size - 1) // size), 1) if size else 1
    return [aten.slice(x, dim, k * size, (k + 1) * size) for k in range(count)]


def _bernoulli(x: Any, p: float = 0.5, *, generator: Any = None) -> Any:
    """The same draws as booleans, which take the backward pass a quarter of the memory."""
    if x.dtype == torch.bool:
        return NotImplemented
    return x.copy_(torch.empty_like(x, dtype=torch.bool).bernoulli_(p, generator=generator))


def _dropout(x: Any, p: float, train: bool | None) -> tuple[Any, Any]:
    keeps = torch.empty_like(x, dtype=torch.bool)
    if train is False or p == 1:
        return x * (train is False), keeps.fill_(train is False)
    return x * (keeps.bernoulli_(1 - p).to(x.dtype) / (1 - p)), keeps


def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any) -> Any:
    """The schema of `native_batch_norm` hides that it writes to the running statistics."""
    if mean is None:
        return aten._native_batch_norm_legit.no_stats(x, weight, bias, *options)
    if options[0]:
        return aten._native_batch_norm_legit.default(x, weight, bias, mean, variance, *options)
    return aten._native_batch_norm_legit_no_training(x, weight, bias, mean, variance, *options[1:])


_OURS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((aten.split.Tensor, aten.unsafe_split.Tensor), _split),
    aten.split_with_sizes.default: _split_with_sizes,
    aten.unsafe_split_with_sizes.default: _split_with_sizes,
    aten.unbind.int: lambda x, dim=0: [x.select(dim, k) for k in range(x.shape[dim])],
    aten.bernoulli_.float: _bernoulli,
    aten.native_dropout.default: _dropout,
    aten.native_batch_norm.default: _batch_norm,
}


def preferred(operator: Any) -> Callable[..., Any] | None:
    """The decomposition that comes before any rule. It may return NotImplemented."""
    if operator.namespace == "prims":  # PyTorch's decompositions use them
        return operator.impl_aten  # type: ignore[no-any-return]
    return _OURS.get(operator)


def fallback(operator: Any) -> Callable[..., Any] | None:
    """The decomposition of an operator without a rule.

    One of PyTorch's may be right in value and wrong in slope, so only those that the tests check
    are used. Autograd itself differentiates through the composite ones.
    """
    if operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return operator.decompose  # type: ignore[no-any-return]
    is_listed = operator.overloadpacket.__name__.removesuffix("_") in DECOMPOSED
    return decomposition_table.get(operator) if is_listed else None
