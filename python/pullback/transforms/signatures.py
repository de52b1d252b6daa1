"""What the program that `jit` compiles for a call depends on, and what it takes at run time."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from pullback.dialect.errors import BadAxis, BadValue
from pullback.trace import trees
from pullback.trace.dispatch import Indirect
from pullback.trace.graph import Spec
from pullback.trace.labels import labels_of, numbered
from pullback.trace.nesting import is_array
from pullback.trace.packing import LONG_LIST, packed
from pullback.trace.primitives import plain_array
from pullback.trace.staging import Staging
from pullback.trace.state import state
from pullback.trace.tracer import Tracer
from pullback.trace.trees import Static
from pullback.transforms.wrapping import as_positions

Key = int | str  # an argument's position or name

_NUMBERS = (bool, int, float, complex)
_COMPILED_IN = (Indirect, *trees.SYMBOLS)


class CallSignature(NamedTuple):
    """`structure` nests `(args, kwargs)`. A leaf is `(shape, dtype)`, a number's type or Static.

    The labels of a pandas object follow its dtype.
    """

    modes: int
    structure: trees.Structure
    leaves: tuple[Any, ...]

    def arguments(self, trace: Staging) -> tuple[Sequence[Any], dict[str, Any]]:
        """Traced arguments for such a call."""

        def traced(leaf: Any) -> Any:
            if isinstance(leaf, Static):
                return leaf.value
            if isinstance(leaf, type):
                return trace.argument(Spec((), np.dtype(leaf)), weak=leaf in _NUMBERS)
            array = trace.argument(Spec(*leaf[:2]))
            array.labels = leaf[2:]
            return array

        args, kwargs = self.structure.unflatten(map(traced, self.leaves))
        return args, kwargs


class Signatures:
    """Works out the signatures of a function's calls, given the options of `jit`."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        static: Iterable[Key],
        dynamic_axes: Mapping[Key, Any],
    ) -> None:
        self._name, self._parameters = name, _parameters(function)
        self._names = [p.name for p in self._parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self.static = {alias for key in static for alias in self._aliases(key)}
        self._dynamic = {
            alias: as_positions(axes, "each value of dynamic_axes")
            for key, axes in dynamic_axes.items()
            for alias in self._aliases(key)
        }

    def _aliases(self, key: Key) -> list[Key]:
        """An argument's position and its name."""
        names, parameters = self._names, self._parameters
        if isinstance(key, int):
            if key >= len(names) and any(p.kind == p.VAR_POSITIONAL for p in parameters):
                return [key]
            if -len(names) <= key < len(names):
                return [key % len(names), names[key]]
        elif key in names:
            return [names.index(key), key]
        elif any(p.name == key or p.kind == p.VAR_KEYWORD for p in parameters):
            return [key]
        raise BadValue(f"{self._name} has no argument {key!r}")

    def of(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[CallSignature, list[Any]]:
        """The signature of a call, and its run-time values."""
        if static := self.static:
            args = tuple([Static(x, k) if k in static else x for k, x in enumerate(args)])
            kwargs = {k: Static(x, k) if k in static else x for k, x in kwargs.items()}
        leaves, structure = trees.flatten((args, kwargs))
        if len(leaves) >= LONG_LIST:
            leaves, structure = trees.flatten(packed((args, kwargs)))
        types: list[Any] = []
        values = []
        indexes: dict[Any, int] = {}
        for leaf in leaves:
            if (kind := type(leaf)) is Static:
                types.append(leaf)
            elif kind in _NUMBERS or isinstance(leaf, np.number | np.bool_):
                types.append(kind)
                values.append(leaf)
            elif kind is not ndarray and isinstance(leaf, _COMPILED_IN):
                types.append(Static(leaf, len(types)))
            elif kind is not ndarray and not _is_array(leaf):
                types.append(Static(leaf, len(types), by_identity=True))
            else:
                array = leaf if kind is ndarray else plain_array(leaf)
                labels = () if kind is ndarray else numbered(labels_of(leaf), indexes)
                types.append((array.shape, array.dtype, *labels))
                values.append(array)
        if self._dynamic:
            types = [*map(self._without_sizes, types, structure.paths())]
        return CallSignature(state.modes, structure, tuple(types)), values

    def _without_sizes(self, leaf: Any, path: Sequence[Any]) -> Any:
        if path[1] not in self._dynamic or not isinstance(leaf, tuple) or not leaf[0]:
            return leaf
        shape = list(leaf[0])
        for axis in self._dynamic[path[1]]:
            if not -len(shape) <= axis < len(shape):
                raise BadAxis(
                    f"dynamic_axes names axis {axis} of argument {self._describe(path)}, "
                    f"which has rank {len(shape)}"
                )
            shape[axis] = None
        return tuple(shape), *leaf[1:]

    def _describe(self, path: Sequence[Any]) -> str:
        _, key, *steps = path
        name = self._names[key] if isinstance(key, int) and key < len(self._names) else key
        return f"'{name}{''.join(f'[{step!r}]' for step in steps)}'"

    def change(self, old: CallSignature, new: CallSignature) -> str:
        """What differs between two signatures, and how to avoid that."""
        if old.structure != new.structure:
            before, now = _by_argument(old), _by_argument(new)
            changed = (key for key in before | now if before.get(key) != now.get(key))
            if (key := next(changed, None)) is None:
                return "the order of its keyword arguments changed"
            name = self._describe((None, key))
            return f"argument {name} changed its nesting or a static field; keep those the same"
        for path, first, second in zip(new.structure.paths(), old.leaves, new.leaves, strict=True):
            if first != second:
                name, remedy = self._describe(path), _remedy(first, second)
                return f"argument {name} changed from {_shown(first)} to {_shown(second)}; {remedy}"
        return "the gradient mode changed"


def _is_array(leaf: Any) -> bool:
    if isinstance(leaf, Tracer):
        leaf.node.check_visible()
    is_table_with_text = bool(labels_of(leaf)) and plain_array(leaf).dtype == object
    return is_array(leaf) and not is_table_with_text


def _by_argument(signature: CallSignature) -> dict[Key, trees.Structure]:
    parts = signature.structure.children()
    return {k: x for part in parts for k, x in zip(part.entries(), part.children(), strict=True)}


def _shown(leaf: Any) -> object:
    return Spec(*leaf[:2]) if isinstance(leaf, tuple) else getattr(leaf, "__name__", leaf)


def _remedy(old: Any, new: Any) -> str:
    if isinstance(new, Static):
        return "pass its arrays and numbers instead, or make its class a dataclass"
    if isinstance(old, tuple) and isinstance(new, tuple) and old[1] == new[1]:
        return "name the axis in dynamic_axes"
    return "pass one dtype"


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        signature = inspect.signature(lambda *args, **kwargs: None)
    return list(signature.parameters.values())
