"""Running `torch.export` and torch-mlir, with a module's parameters as arguments."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_mlir import fx

from pullback.dialect.errors import BadType, Error, Unsupported
from pullback.frontends.torch.decompositions import decompositions
from pullback.frontends.torch.skeleton import Skeleton
from pullback.frontends.torch.stops import ExplicitStops, padded_tables, warn_of_lost_stops

# What torch-mlir leaves in dialects of its own, and what to do about it.
_FOREIGN_OP = re.compile(r"(?<![\w@#!.])(tm_tensor|ml_program|torch|torch_c)\.[\w.]+")
_REMEDIES = {
    "ml_program": "it draws random numbers; call `.eval()` to turn dropout off",
    "tm_tensor": "torch-mlir has no linalg form for that sort, scan or scatter; avoid the op",
}


class Exported(NamedTuple):
    text: str
    inputs: Skeleton
    outputs: Skeleton
    frozen: list[str]  # the parameters that are passed again, after the buffers, as constants


def export(
    module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], *, dynamic_batch: bool
) -> Exported:
    if not isinstance(module, torch.nn.Module):
        raise BadType(f"from_torch takes a torch.nn.Module, got a {type(module).__name__}")
    name = type(module).__name__
    inputs, arrays = Skeleton.split((args, kwargs), _is_array)
    state = dict([*module.named_parameters(), *module.named_buffers()])
    # Each is a tensor of its own, or the exporter would take a repeated example for one argument.
    examples = [
        torch.as_tensor(np.array(a)) if _is_numpy(a) else a.detach().clone() for a in arrays
    ]
    frozen = padded_tables(module)
    held = [tensor.detach() for tensor in (*state.values(), *map(state.__getitem__, frozen))]
    shapes = None
    if dynamic_batch:
        batch = {0: torch.export.Dim.DYNAMIC}
        shapes = ((*[None] * len(held), *(batch if x.ndim else None for x in examples)),)
    pure = _Pure(module, list(state), frozen, inputs)
    with _explained(f"torch.export cannot trace {name}"), torch.enable_grad():
        program = torch.export.export(pure, (*held, *examples), dynamic_shapes=shapes, strict=False)
    warn_of_lost_stops(program.graph, name)
    with _explained(f"torch-mlir cannot lower {name}"):
        lowered = fx.export_and_import(
            program, output_type="linalg-on-tensors", decomposition_table=decompositions()
        )
    text = str(lowered)
    if found := _FOREIGN_OP.search(text):
        remedy = _REMEDIES.get(found[1], "torch-mlir does not support that op")
        raise Unsupported(f"{name} exports with '{found[0]}', which cannot be compiled: {remedy}")
    return Exported(text, inputs, pure.outputs(), frozen)


def _is_numpy(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def _is_array(value: object) -> bool:
    return isinstance(value, torch.Tensor) or _is_numpy(value)


class _Pure(torch.nn.Module):
    """A module with no state, which takes another's state and arguments as flat tensors."""

    def __init__(self, module: Any, names: list[str], frozen: list[str], inputs: Skeleton) -> None:
        super().__init__()
        # The exporter would find an attribute that is a module, and undo any that is assigned.
        seen: list[Skeleton] = []
        self.outputs: Callable[[], Skeleton] = lambda: seen[-1]
        learned = dict(module.named_parameters())

        def run(tensors: tuple[Any, ...]) -> list[Any]:
            # Whatever the module writes to, such as running statistics, is a copy.
            state = {
                name: tensor if name in learned else tensor.clone()
                for name, tensor in zip(names, tensors, strict=False)
            }
            rest = iter(tensors[len(names) :])
            stops = ExplicitStops([(state[name], next(rest)) for name in frozen])
            args, kwargs = inputs.filled(tensor.clone() for tensor in rest)
            with stops:
                result = torch.func.functional_call(module, state, args, kwargs)
            outputs, results = Skeleton.split(result, _is_array)
            for constant in outputs.constants.values():
                if not isinstance(constant, bool | int | float | str):
                    raise Unsupported(
                        f"{type(module).__name__} returns a {type(constant).__name__}, which is "
                        "not a tensor; turn it off (`use_cache=False`), or wrap the module"
                    )
            seen.append(outputs)
            return results

        self.run = run

    def forward(self, *tensors: Any) -> list[Any]:
        return self.run(tensors)


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        # The fused attention kernels have strides that their own decompositions do not.
        with warnings.catch_warnings(), sdpa_kernel(SDPBackend.MATH):
            warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own internals
            yield
    except Error:
        raise
    except Exception as error:
        cause = "\n".join(str(error).strip().splitlines()[:4])[:600]
        raise Unsupported(f"{failure}: {cause}") from error
