"""Ops that torch-mlir lowers wrongly, slowly or not to upstream IR, in terms of others."""

import math
from typing import Any

import torch
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

aten = torch.ops.aten


def decompositions() -> dict[Any, Any]:
    return {
        **get_decomposition_table(),
        aten.cumsum.default: _cumsum,
        aten.gelu.default: _gelu,
        aten.index_put.default: _masked_fill,
        aten.var_mean.correction: _var_mean,
    }


def _gelu(x: Any, approximate: str = "none") -> Any:
    """torch-mlir's own tanh form has sqrt(2 / pi) wrong in the fourth digit."""
    if approximate != "tanh":
        return NotImplemented
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _cumsum(x: Any, dim: int, *, dtype: Any = None) -> Any:
    """torch-mlir's scan is not upstream IR. Doubling the reach of each sum takes log2(n) steps."""
    total = x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64))
    length, reach = total.shape[dim] if total.ndim else 1, 1
    if not isinstance(length, int):
        return NotImplemented
    while reach < length:
        zeros = torch.zeros_like(total.narrow(dim, 0, reach))
        total = total + torch.cat([zeros, total.narrow(dim, 0, length - reach)], dim)
        reach *= 2
    return total


def _masked_fill(x: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    """`x[mask] = number`, which torch-mlir lowers to a scan and a scatter."""
    mask, *others = indices
    if mask is None or mask.dtype != torch.bool or others or values.ndim or accumulate:
        return NotImplemented
    return torch.where(mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim)), values.to(x), x)


def _var_mean(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    """torch-mlir takes the mean twice, and the variance in f64. Every norm layer comes here."""
    if x.dtype not in (torch.float32, torch.float64) or correction != 0 or not dim:
        return NotImplemented
    mean = x.mean(dim, keepdim=True)
    centered = x - mean
    return (centered * centered).mean(dim, keepdim=keepdim), mean if keepdim else mean.squeeze(dim)
