"""The conditions under which a trace is still what the function would do.

They are Python expressions, for speed. Whatever comes from the user is a constant that they name.
"""

import pickle
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pullback.frontends.python.constants import is_same
from pullback.frontends.python.slots import MISSING
from pullback.runtime.arrays import as_array
from pullback.trace.graph import bits


class Route(NamedTuple):
    """The way to a `value` from a constant or an argument. The `key` is the same in every trace."""

    text: str
    key: Hashable
    value: Any

    @property
    def is_argument(self) -> bool:
        return self.text.startswith("arguments")


def fingerprint(value: Any) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def _has_type(array: Any, shape: tuple[int, ...], dtype: Any) -> bool:
    return type(array) is np.ndarray and array.shape == shape and array.dtype == dtype


def _has_elements(array: Any, old: Any) -> bool:
    return _has_type(array, old.shape, old.dtype) and np.array_equal(bits(array), bits(old))


def _has_items(items: Sequence[Any], old: Sequence[Any]) -> bool:
    return len(items) == len(old) and all(map(is_same, items, old))


_HELPERS = {
    "MISSING": MISSING,
    "as_array": as_array,
    "fingerprint": fingerprint,
    "has_elements": _has_elements,
    "has_items": _has_items,
    "has_type": _has_type,
    "is_same": is_same,
}


class Guards:
    def __init__(self, *, are_needed: bool) -> None:
        self.are_needed = are_needed
        self.numbers: list[Route] = []  # those that were compiled in
        self._names: dict[str, Any] = dict(_HELPERS)
        self._conditions: dict[str, None] = {}

    def name(self, constant: Any) -> str:
        self._names[name := f"c{id(constant)}"] = constant
        return name

    def root(self, value: Any) -> Route:
        return Route(self.name(value), id(value), value)

    def step(self, parent: Route, template: str, key: Any, value: Any) -> Route:
        """`template` has a place for the parent, and then one for the key."""
        text = template.format(parent.text, self.name(key))
        return Route(text, (parent.key, key), value)

    def add(self, template: str, source: Route, *constants: Any) -> None:
        """`template` has a place for the source, and then one for each constant."""
        if self.are_needed and not source.is_argument:
            self._conditions[template.format(source.text, *map(self.name, constants))] = None

    def pin(self, source: Route) -> None:
        if source.text not in self._names:
            self.add("{} is {}", source, source.value)

    def compiled(self, text: str, parameters: str = "") -> Callable[..., Any]:
        return eval(f"lambda {parameters}: {text}", self._names)  # type: ignore[no-any-return]

    def test(self) -> Callable[[], bool] | None:
        """Whether all conditions hold now. It raises if an object has gone."""
        return self.compiled(" and ".join(self._conditions)) if self._conditions else None

    def changed_numbers(self) -> Callable[[], list[Route]]:
        """What finds the numbers that now have other values."""
        numbers = self.numbers

        def has_changed(source: Route) -> bool:
            try:
                now = self.compiled(source.text)()
            except Exception:
                return False
            return type(now) is type(source.value) and not is_same(now, source.value)

        return lambda: [*filter(has_changed, numbers)]
