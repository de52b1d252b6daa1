"""Nested arguments and results: tuples, lists, dicts and dataclasses, with arrays for leaves."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import optree

from pullback.trace.errors import BadType

Structure: TypeAlias = Any  # an `optree.PyTreeSpec`, whose stubs cannot say what it rebuilds
NAMESPACE = "pullback"

# Traced code iterates over a dict in the order that its caller wrote. The mode is for our
# namespace alone, and lasts as long as this object.
_ORDERED_DICTS = optree.dict_insertion_ordered(True, namespace=NAMESPACE)
_ORDERED_DICTS.__enter__()

_seen: set[type] = {np.ndarray, float, int, bool}


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    leaves, structure = optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)
    if _seen.issuperset(map(type, leaves)):
        return leaves, structure
    for kind in set(map(type, leaves)):
        if dataclasses.is_dataclass(kind):
            _register_dataclass(kind)
        _seen.add(kind)
    return flatten(tree, is_leaf)


def is_more_than_fields(branch: Any) -> bool:
    """Whether this is a dataclass with further attributes, which rebuilding it would lose."""
    if not dataclasses.is_dataclass(branch) or isinstance(branch, type):
        return False
    return not getattr(branch, "__dict__", {}).keys() <= branch.__dataclass_fields__.keys()


def _register_dataclass(kind: Any) -> None:
    """A field with `metadata={"static": True}` belongs to the structure, as in JAX."""
    fields = dataclasses.fields(kind)
    static = [field.name for field in fields if field.metadata.get("static")]
    dynamic = [field.name for field in fields if field.name not in static]

    def split(instance: Any) -> Any:
        children = [getattr(instance, name) for name in dynamic]
        return children, tuple(getattr(instance, name) for name in static), dynamic

    def join(fixed: Any, children: Any) -> Any:
        instance = object.__new__(kind)  # a gradient need not pass `__post_init__`
        for name, value in zip(static + dynamic, (*fixed, *children), strict=True):
            object.__setattr__(instance, name, value)
        return instance

    with suppress(ValueError):  # it is registered already, by its author or by another thread
        optree.register_pytree_node(kind, split, join, namespace=NAMESPACE)


def map_leaves(
    function: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    leaves, structure = flatten(tree, is_leaf)
    return structure.unflatten(map(function, leaves))


def describe(structure: Structure) -> str:
    return str(structure).removeprefix("PyTreeSpec(").rpartition(", namespace")[0] or str(structure)


def leaves_like(structure: Structure, tree: Any, what: str) -> list[Any]:
    """The leaves of `tree`, in the order of `structure`, which it must have."""
    found = flatten(tree)[1]
    try:
        leaves = structure.flatten_up_to(tree)
    except ValueError:
        leaves = None
    if leaves is None or found.num_nodes != structure.num_nodes or any(x is None for x in leaves):
        raise BadType(f"{what} must be nested as {describe(structure)}, got {describe(found)}")
    return list(leaves)


def spread(prefix: Any, tree: Any, what: str) -> list[Any]:
    """For each leaf of `tree`, the leaf of `prefix` that stands above it. None is a leaf there."""
    entries, structure = flatten(prefix, lambda entry: entry is None)
    found = flatten(tree)[1]
    try:
        branches = structure.flatten_up_to(tree)
    except ValueError:
        raise BadType(
            f"{what} must follow the structure {describe(found)}, got {prefix!r}"
        ) from None
    return [e for e, branch in zip(entries, branches, strict=True) for _ in flatten(branch)[0]]


def paths(structure: Structure) -> Sequence[str]:
    """How to reach each leaf, such as `[0]['w']`."""
    return ["".join(f"[{step!r}]" for step in path) for path in structure.paths()]
