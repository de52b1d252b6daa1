"""An automatic-differentiation compiler for MLIR and NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING

from pullback.dialect.errors import Error

if TYPE_CHECKING:
    from pullback.runtime.module import load, parse

# Each name is imported from its module on first use, so that a tool pays only for what it needs.
_HOMES = {
    "load": "runtime.module",
    "parse": "runtime.module",
}

__all__ = [
    "Error",
    "load",
    "parse",
]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'pullback' has no attribute '{name}'")
        globals()[name] = value = getattr(import_module(f"pullback.{_HOMES[name]}"), name)
        return value
