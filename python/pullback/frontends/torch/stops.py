"""The places where PyTorch stops or bends a gradient. An export keeps none of them."""

import warnings
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

aten = torch.ops.aten


def padded_tables(module: Any) -> list[str]:
    """The names of the parameters that are embeddings with a `padding_idx`."""
    layers = (layer for layer in module.modules() if isinstance(layer, torch.nn.Embedding))
    padded = {id(layer.weight) for layer in layers if layer.padding_idx is not None}
    return [name for name, tensor in module.named_parameters() if id(tensor) in padded]


class ExplicitStops(TorchFunctionMode):
    """While tracing, reads padding rows from frozen tables, and writes other stops as `detach`.

    Each pair is a table and its frozen twin, an argument that the caller keeps the gradient from.
    """

    def __init__(self, pairs: list[tuple[Any, Any]]) -> None:
        super().__init__()
        self._frozen = {id(table): twin for table, twin in pairs}

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        result = func(*args, **options)
        if not torch.is_grad_enabled():  # under `no_grad`, or in an `autograd.Function`
            return result.detach() if isinstance(result, torch.Tensor) else result
        if func is torch.nn.functional.embedding and options.get("padding_idx") is not None:
            ids, table = args
            row = options["padding_idx"] % len(table)
            frozen = self._frozen[id(table)] if id(table) in self._frozen else table.detach()
            return torch.where((ids == row).unsqueeze(-1), frozen[row], result)
        return result


def warn_of_lost_stops(graph: Any, name: str) -> None:
    """Warns if a `detach` is on the way from a float argument."""
    carriers = set()
    for node in graph.nodes:
        value = node.meta.get("val")
        if node.op == "placeholder":
            carries = node.name.startswith("tensors")
        else:
            carries = any(source in carriers for source in node.all_input_nodes)
        if not carries or (isinstance(value, torch.Tensor) and not value.is_floating_point()):
            continue
        carriers.add(node)
        switches_mode = node.target is torch.ops.higher_order.wrap_with_set_grad_enabled
        if node.target in (aten.detach.default, aten.detach_.default) or switches_mode:
            warnings.warn(
                f"{name} uses detach(), no_grad() or an autograd.Function, which do not survive "
                "export: gradients will flow through the forward computation. Apply "
                "pullback.stop_gradient or a pullback.Function outside the module instead",
                stacklevel=4,
            )
            return
