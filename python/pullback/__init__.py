"""An automatic-differentiation compiler for MLIR and NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pullback.compiler.externals import release_memory
    from pullback.compiler.module import load, parse
    from pullback.dialect.errors import Error
    from pullback.frontends.torch.convert import from_torch
    from pullback.transforms.batching import vmap
    from pullback.transforms.checking import check_grads
    from pullback.transforms.control_flow import cond, fori_loop, scan, while_loop
    from pullback.transforms.controls import checkpoint, hook, stop_gradient
    from pullback.transforms.derivatives import grad, jvp, value_and_grad
    from pullback.transforms.embeddings import embedding, embedding_renorm
    from pullback.transforms.function import Function, once_differentiable
    from pullback.transforms.implicit import custom_root
    from pullback.transforms.inspection import export, report
    from pullback.transforms.jacobians import hessian, jacfwd, jacrev
    from pullback.transforms.jit import jit
    from pullback.transforms.modes import (
        debug_nans,
        enable_grad,
        inference_mode,
        is_forward_grad_enabled,
        is_grad_enabled,
        is_inference_mode_enabled,
        no_grad,
        set_forward_grad_enabled,
        set_grad_enabled,
    )
    from pullback.transforms.opaque import pure_callback
    from pullback.transforms.parameter import Parameter
    from pullback.transforms.pullbacks import vjp
    from pullback.transforms.sparse import SparseRows

# Each name is imported from its module on first use, so that a tool pays only for what it needs.
_HOMES = {
    "Error": "dialect.errors",
    "release_memory": "compiler.externals",
    "from_torch": "frontends.torch.convert",
    "export": "transforms.inspection",
    "report": "transforms.inspection",
    "load": "compiler.module",
    "parse": "compiler.module",
    "jit": "transforms.jit",
    "cond": "transforms.control_flow",
    "fori_loop": "transforms.control_flow",
    "scan": "transforms.control_flow",
    "while_loop": "transforms.control_flow",
    "grad": "transforms.derivatives",
    "jvp": "transforms.derivatives",
    "value_and_grad": "transforms.derivatives",
    "hessian": "transforms.jacobians",
    "jacfwd": "transforms.jacobians",
    "jacrev": "transforms.jacobians",
    "vmap": "transforms.batching",
    "custom_root": "transforms.implicit",
    "checkpoint": "transforms.controls",
    "stop_gradient": "transforms.controls",
    "Function": "transforms.function",
    "once_differentiable": "transforms.function",
    "Parameter": "transforms.parameter",
    "SparseRows": "transforms.sparse",
    "debug_nans": "transforms.modes",
    "enable_grad": "transforms.modes",
    "inference_mode": "transforms.modes",
    "is_forward_grad_enabled": "transforms.modes",
    "is_grad_enabled": "transforms.modes",
    "is_inference_mode_enabled": "transforms.modes",
    "no_grad": "transforms.modes",
    "set_forward_grad_enabled": "transforms.modes",
    "set_grad_enabled": "transforms.modes",
    "vjp": "transforms.pullbacks",
    "check_grads": "transforms.checking",
    "embedding": "transforms.embeddings",
    "embedding_renorm": "transforms.embeddings",
    "hook": "transforms.controls",
    "pure_callback": "transforms.opaque",
}

__all__ = [
    "Error",
    "Function",
    "Parameter",
    "SparseRows",
    "check_grads",
    "checkpoint",
    "cond",
    "custom_root",
    "debug_nans",
    "embedding",
    "embedding_renorm",
    "enable_grad",
    "export",
    "fori_loop",
    "from_torch",
    "grad",
    "hessian",
    "hook",
    "inference_mode",
    "is_forward_grad_enabled",
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "load",
    "no_grad",
    "once_differentiable",
    "parse",
    "pure_callback",
    "release_memory",
    "report",
    "scan",
    "set_forward_grad_enabled",
    "set_grad_enabled",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'pullback' has no attribute '{name}'")
        globals()[name] = value = getattr(import_module(f"pullback.{_HOMES[name]}"), name)
        return value
