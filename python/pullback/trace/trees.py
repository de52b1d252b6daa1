"""Nested arguments and results: tuples, lists, dicts and dataclasses, with arrays for leaves."""

import dataclasses
import enum
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import optree

from pullback.dialect.errors import BadType
from pullback.trace.dispatch import Indirect

T = TypeVar("T")
Structure: TypeAlias = Any  # an `optree.PyTreeSpec`, whose stubs cannot say what it rebuilds
NAMESPACE = "pullback"

# Leaves that are part of a call's structure: they cannot change behind a cache's back.
SYMBOLS = (str, bytes, enum.Enum, type, np.dtype)
_SETTINGS = (*SYMBOLS, int, np.integer)

# Traced code iterates over a dict in the order that its caller wrote. The mode is for our
# namespace alone, and lasts as long as this object.
_ORDERED_DICTS = optree.dict_insertion_ordered(True, namespace=NAMESPACE)
_ORDERED_DICTS.__enter__()

_LEAF_TYPES: set[type] = {np.ndarray, float, int, bool}  # those met so far


class Static:
    """A value that is compiled in. Values that Python calls equal, as 1 and 1.0, differ here."""

    def __init__(self, value: Any, what: object, *, by_identity: bool = False) -> None:
        self.value = value
        self._key = id(value) if by_identity else _exactly(value)
        try:
            self._hash = hash(self._key)
        except TypeError:
            raise BadType(
                f"{what!r} is static, so it must be hashable, got a {type(value).__name__}; "
                "use a tuple for a list, and leave an array dynamic"
            ) from None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and (self._hash, self._key) == (other._hash, other._key)

    def __repr__(self) -> str:
        return repr(self.value)


def _exactly(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value), *map(_exactly, value)
    if isinstance(value, Indirect):
        return id(value)
    return type(value), repr(value) if isinstance(value, float) else value


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    leaves, structure = optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)
    if _LEAF_TYPES.issuperset(map(type, leaves)):
        return leaves, structure
    kinds = {type(leaf) for leaf in leaves if not (is_leaf and is_leaf(leaf))}
    unregistered = set(filter(dataclasses.is_dataclass, kinds))
    _LEAF_TYPES.update(kinds - unregistered)
    for kind in unregistered:
        _register_dataclass(kind)
    return flatten(tree, is_leaf) if unregistered else (leaves, structure)


def _register_dataclass(kind: Any) -> None:
    """A field with `metadata={"static": True}` belongs to the structure, as in JAX."""
    fields = dataclasses.fields(kind)
    static = [field.name for field in fields if field.metadata.get("static")]
    dynamic = [field.name for field in fields if field.name not in static]
    names = {*static, *dynamic}

    def split(instance: Any) -> Any:
        fixed = {name: getattr(instance, name) for name in static}
        if not names.issuperset(getattr(instance, "__dict__", ())):
            fixed |= _settings(instance)
        children = [getattr(instance, name) for name in dynamic]
        return children, {name: Static(value, name) for name, value in fixed.items()}, dynamic

    def join(fixed: Any, children: Any) -> Any:
        instance = object.__new__(kind)  # a gradient need not pass `__post_init__`
        for name, child in zip(dynamic, children, strict=True):
            object.__setattr__(instance, name, child)
        for name, setting in fixed.items():
            object.__setattr__(instance, name, setting.value)
        return instance

    with suppress(ValueError):  # it is registered already, by its author or by another thread
        optree.register_pytree_node(kind, split, join, namespace=NAMESPACE)


def _other_attributes(branch: Any) -> dict[str, Any]:
    """What a dataclass has beside its fields, and could not work out again."""
    if not dataclasses.is_dataclass(type(branch)):
        return {}
    return {
        name: value
        for name, value in getattr(branch, "__dict__", {}).items()
        if name not in branch.__dataclass_fields__
        and not isinstance(getattr(type(branch), name, None), functools.cached_property)
    }


def _settings(instance: Any) -> dict[str, Any]:
    """The other attributes, which are static. Floats may come from fields, and so are refused."""
    settings = _other_attributes(instance)
    for name, value in settings.items():
        if not all(isinstance(leaf, _SETTINGS) for leaf in flatten(value)[0]):
            raise BadType(
                f"the attribute '{name}' of a {type(instance).__name__} is not a field, so it "
                "would have no derivative; make it a field or a property"
            )
    return settings


def unflatten_with(structure: Structure, fixed: Mapping[int, Any], others: Iterable[Any]) -> Any:
    """The tree with the `fixed` leaves at their positions, which ascend, and the others between."""
    leaves = list(others)
    for position, leaf in fixed.items():
        leaves.insert(position, leaf)
    return structure.unflatten(leaves)


def map_leaves(function: Callable[[Any], Any], tree: T) -> T:
    leaves, structure = flatten(tree)
    return cast(T, structure.unflatten(map(function, leaves)))


def replace_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """`map_leaves` for a tree that is only passed on, and so loses nothing by being rebuilt.

    If no leaf changes it is returned itself: it may be a log that a function fills.
    """
    leaves, structure = flatten(tree, is_opaque)
    replaced = [*map(function, leaves)]
    return tree if all(map(operator.is_, replaced, leaves)) else structure.unflatten(replaced)


def is_opaque(branch: Any) -> bool:
    """Whether this is a dataclass with more than fields, which is best left whole."""
    return bool(_other_attributes(branch))


def describe(structure: Structure) -> str:
    return str(structure).removeprefix("PyTreeSpec(").rpartition(", namespace")[0] or str(structure)


def leaves_like(structure: Structure, tree: Any, what: str, *, optional: bool = False) -> list[Any]:
    """The leaves of `tree`, in the order of `structure`, which it must have.

    None may stand for an `optional` leaf.
    """
    found = flatten(tree)[1]
    with suppress(ValueError):
        leaves = list(structure.flatten_up_to(tree))
        is_complete = optional or all(leaf is not None for leaf in leaves)
        if is_complete and found.num_nodes == structure.num_nodes:
            return leaves
    raise BadType(f"{what} must be nested as {describe(structure)}, got {describe(found)}")


def branches_under(prefix: Any, tree: Any, what: str) -> tuple[Structure, list[tuple[Any, Any]]]:
    """Each leaf of `prefix`, where None is one, with the branch of `tree` that it stands for."""
    entries, structure = flatten(prefix, lambda entry: entry is None)
    found = flatten(tree, is_opaque)[1]
    try:
        branches = structure.flatten_up_to(tree)
    except ValueError:
        raise BadType(
            f"{what} must follow the structure {describe(found)}, got {prefix!r}"
        ) from None
    return structure, list(zip(entries, branches, strict=True))


def paths(structure: Structure) -> Sequence[str]:
    """How to reach each leaf, such as `[0]['w']`."""
    return ["".join(f"[{step!r}]" for step in path) for path in structure.paths()]
