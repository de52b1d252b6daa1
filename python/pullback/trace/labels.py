"""pandas objects. What is computed from one has its labels, and acts as in pandas or is refused."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np

from pullback.dialect.errors import NotTraceable
from pullback.trace import table
from pullback.trace.cell import Cell

# For each axis, something that is equal only if the labels are.
Labels: TypeAlias = tuple[Hashable, ...]
Run = Callable[[table.Implementation, Sequence[Any], Mapping[str, Any], Any], Any]

_POSITIONS = "0, 1, 2, ..."
_REMEDY = "call .to_numpy() on the Series or DataFrame before it is traced"
_REDUCTIONS: dict[str, Any] = {  # pandas skips what is missing
    **{name: getattr(np, f"nan{name}") for name in ("sum", "prod", "mean", "std", "var")},
    **{name: getattr(np, f"nan{name}") for name in ("min", "max", "argmin", "argmax")},
    "amin": np.nanmin,
    "amax": np.nanmax,
    "any": np.any,
    "all": np.all,
}
_KEEP_LABELS = {"clip", "round", "around", "copy", "astype"}
# NumPy leaves these to the object. Its other functions convert it to an ndarray.
_DELEGATED = {
    *("cumsum", "cumprod", "take", "repeat", "argsort", "squeeze", "reshape", "flip", "fix"),
    *("split", "array_split", "swapaxes", "moveaxis", "delete", "insert"),
}


@dataclass(frozen=True)
class _Index:
    index: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Index) and self.index.equals(other.index)

    def __hash__(self) -> int:
        return len(self.index)


def labels_of(x: Any) -> Labels:
    """Empty for what is not a pandas object, or computed from one."""
    if isinstance(x, Cell):
        return x.labels
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(x, pandas.Series | pandas.DataFrame):
        return ()
    return tuple(
        _POSITIONS if axis.equals(pandas.RangeIndex(len(axis))) else _Index(axis) for axis in x.axes
    )


def numbered(labels: Labels, seen: dict[Hashable, int]) -> Labels:
    """Only which of the labels `seen` are equal, so that one program serves any such call."""
    return tuple(x if x == _POSITIONS else seen.setdefault(x, len(seen)) for x in labels)


def as_in_pandas(
    run: Run, implementation: Any, args: Sequence[Any], kwargs: Mapping[str, Any], reference: Any
) -> Any:
    """`run(implementation, args, kwargs, reference)` for a call with labels in its arguments."""
    given = [*map(labels_of, args)]
    args, kwargs = [*map(_unlabelled, args)], {k: _unlabelled(x) for k, x in kwargs.items()}
    name = getattr(reference, "__name__", "")
    is_method = getattr(reference, "__module__", None) == "ndarray"
    own = given[0] if given else ()
    labels: Labels = ()
    if own and name in _REDUCTIONS:
        reference = _REDUCTIONS[name]
        implementation = table.FUNCTIONS[reference]
        if is_method and len(args) == 1:
            kwargs.setdefault("axis", 0)
        if is_method and name in ("std", "var"):
            kwargs.setdefault("ddof", 1)
        labels = _reduced(name, own, args[1:], kwargs)
    elif reference is np.matmul or (own and is_method and name == "dot"):
        labels = _multiplied(args, given)
    elif isinstance(reference, np.ufunc) or (own and name in _KEEP_LABELS):
        labels = _aligned(given)
    elif own and name in ("T", "transpose"):
        labels = own[::-1]
    elif own and name in ("getitem", "setitem"):
        labels = _indexed(own, args[1])
    elif own and (is_method or name in _DELEGATED):
        _refuse(f"`{name}` of a pandas object cannot be traced")
    result = run(implementation, args, kwargs, reference)
    for array in result if isinstance(result, tuple) else [result]:
        if isinstance(array, Cell) and array.node.shape:
            array.labels = labels
    return result


def _refuse(cause: str) -> NoReturn:
    raise NotTraceable(f"{cause}; {_REMEDY}")


def _unlabelled(x: Any) -> Any:
    if not labels_of(x):
        return x
    if not isinstance(x, Cell):
        return np.asarray(x)
    plain = x.copied()
    plain.labels, plain.frozen = (), f"the elements of a pandas object; {_REMEDY}"
    return plain


def _aligned(given: Sequence[Labels]) -> Labels:
    """A Series meets the columns of a DataFrame, as in broadcasting."""
    longest = max(given, key=len)
    if any(labels and labels != longest[-len(labels) :] for labels in given):
        _refuse("pandas would align these operands, whose labels may differ")
    return longest


def _multiplied(args: Sequence[Any], given: Sequence[Labels]) -> Labels:
    _aligned([given[0][-1:], given[1][:1]])
    if max(map(len, given)) == 1 and not all(given):
        return ()
    left, right = (
        labels or (_POSITIONS,) * np.ndim(x) for x, labels in zip(args, given, strict=True)
    )
    return left[:-1] + right[1:]


def _reduced(name: str, labels: Labels, rest: Sequence[Any], kwargs: Mapping[str, Any]) -> Labels:
    axis = rest[0] if rest else kwargs.get("axis")
    if len(rest) > 1 or axis not in (None, 0, 1):
        _refuse(f"`{name}` of a pandas object cannot be traced with these arguments")
    major = int(sys.modules["pandas"].__version__.partition(".")[0])
    if axis is None and len(labels) > 1 and major < 3:
        _refuse(f"`{name}` of a whole DataFrame needs pandas 3")
    return () if axis is None else labels[:axis] + labels[axis + 1 :]


def _indexed(labels: Labels, key: Any) -> Labels:
    """Only where labels and positions cannot differ."""
    if key is ...:
        return labels
    if len(labels) == 1:
        if isinstance(key, slice) and not any(isinstance(x, Cell) for x in (key.start, key.stop)):
            return ((labels, key.start, key.stop, key.step),)
        if labels == (_POSITIONS,) and isinstance(key, int) and key >= 0:
            return ()
        if getattr(key, "dtype", None) == np.bool_:
            return (object(),)
    _refuse("pandas would look this index up among its labels")
