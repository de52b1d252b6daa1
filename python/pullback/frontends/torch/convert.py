"""`from_torch`, and the function that it returns."""

import reprlib
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from pullback.compiler.module import parse
from pullback.dialect.errors import BadType, Error
from pullback.runtime.arrays import Array, as_array
from pullback.transforms.controls import stop_gradient

if TYPE_CHECKING:
    from pullback.frontends.torch.exporter import Exported


class MissingExtra(Error, ImportError):
    """An optional dependency is not installed."""


def from_torch(
    module: Any, /, *args: Any, dynamic_batch: bool = False, **kwargs: Any
) -> tuple["TorchFunction", dict[str, Array]]:
    """Turns a `torch.nn.Module` and example arguments into `(function, parameters)`.

    `function(parameters, *args, **kwargs)` computes what the module does, on arrays, and can be
    transformed like any other function. `parameters` maps each name of `named_parameters()` to
    a NumPy copy; the module is left as it is. Shapes are those of the examples, but with
    `dynamic_batch` the first axis of the array arguments may have any size.
    """
    if missing := [name for name in ("torch", "torch_mlir") if find_spec(name) is None]:
        raise MissingExtra(
            f"from_torch needs {' and '.join(missing)}; run: pip install 'pullback[torch]'"
        )
    from pullback.frontends.torch.exporter import export

    exported = export(module, args, kwargs, dynamic_batch=dynamic_batch)
    parameters = {name: as_array(tensor).copy() for name, tensor in module.named_parameters()}
    buffers = [as_array(buffer).copy() for buffer in module.buffers()]
    return TorchFunction(type(module).__name__, exported, list(parameters), buffers), parameters


class TorchFunction:
    """A module's `forward`, as a pure function of its parameters and arguments.

    `mlir` holds it as text. That takes the parameters, the buffers, each embedding table that has a
    padding row once more, and then the array arguments.
    """

    def __init__(
        self, name: str, exported: "Exported", parameters: list[str], buffers: list[Array]
    ) -> None:
        self.__name__, self.mlir = name, exported.text
        self._function = parse(exported.text)["main"]
        self._inputs, self._outputs = exported.inputs, exported.outputs
        self._parameters, self._buffers, self._frozen = parameters, buffers, exported.frozen

    def __call__(self, parameters: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(parameters, Mapping):
            raise BadType(
                f"{self.__name__} takes its dict of parameters first, "
                f"got a {type(parameters).__name__}"
            )
        expected = set(self._parameters)
        for fault, names in (
            ("needs the parameters", expected - parameters.keys()),
            ("has no parameters", parameters.keys() - expected),
        ):
            if names:
                raise BadType(f"{self.__name__} {fault} {_listed(sorted(names))}")
        weights = {name: _without_torch(parameters[name]) for name in self._parameters}
        frozen = (stop_gradient(weights[name]) for name in self._frozen)
        arrays = self._inputs.arrays_of((args, kwargs), self.__name__)
        results = self._function(
            *weights.values(), *self._buffers, *frozen, *map(_without_torch, arrays)
        )
        return self._outputs.filled(results if isinstance(results, tuple) else [results])


def _without_torch(value: Any) -> Any:
    return as_array(value) if hasattr(type(value), "__torch_function__") else value


def _listed(names: list[str]) -> str:
    short = reprlib.Repr()
    short.maxstring = 100
    return short.repr(names)
