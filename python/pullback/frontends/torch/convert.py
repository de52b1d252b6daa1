"""`from_torch`."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from pullback.dialect.errors import Error
from pullback.runtime.arrays import Array, as_array

if TYPE_CHECKING:
    from pullback.frontends.torch.function import TorchFunction


class MissingExtra(Error, ImportError):
    """An optional dependency is not installed."""


def from_torch(
    module: Any, /, *args: Any, dynamic_batch: bool = False, **kwargs: Any
) -> tuple["TorchFunction", dict[str, Array]]:
    """Turns a `torch.nn.Module` and example arguments into `(function, parameters)`.

    `function(parameters, *args, **kwargs)` computes what the module does, on arrays, and can be
    transformed like any other function. Each call updates the module's buffers, and draws from
    PyTorch's generator, as a call of the module would. `parameters` maps each name of
    `named_parameters()` to a NumPy copy. Shapes are those of the examples, but with
    `dynamic_batch` the first axis of the array arguments may have any size.
    """
    if find_spec("torch") is None:
        raise MissingExtra("from_torch needs torch; run: pip install 'pullback[torch]'")
    from pullback.frontends.torch.function import TorchFunction
    from pullback.frontends.torch.modules import record

    inputs, recorded = record(module, args, kwargs, dynamic_batch=dynamic_batch)
    parameters = {name: as_array(tensor).copy() for name, tensor in module.named_parameters()}
    return TorchFunction(inputs, recorded, list(parameters)), parameters
