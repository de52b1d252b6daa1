"""`einsum`, and the contraction of labelled arrays that every product is written with."""

import operator
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pullback.dialect.errors import BadValue
from pullback.numpy.arguments import Traced, accumulator, check_cast, fresh, promoted, traced
from pullback.trace import layout, primitives
from pullback.trace.primitives import Operand
from pullback.trace.sizes import common_size, is_one
from pullback.trace.table import implements
from pullback.trace.tracer import Size

Labels = Sequence[Hashable]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TYPICAL_DYNAMIC_SIZE = 128
_MOST_FOR_EXHAUSTIVE_SEARCH = 5


class Term(NamedTuple):
    """An array with a label for each axis. Axes of one label move together."""

    array: Traced
    labels: Labels


def _sizes(terms: Sequence[Term]) -> dict[Hashable, Size]:
    sizes: dict[Hashable, Size] = {}
    for array, labels in terms:
        for label, size in zip(labels, array.shape, strict=True):
            if is_one(sizes.setdefault(label, size)):
                sizes[label] = size
            elif not is_one(size):
                message = f"operands could not be broadcast together along the axis {label!r}"
                sizes[label] = common_size(sizes[label], size, message)
    return sizes


def _summed(term: Term, kept: Labels) -> Term:
    """One term with the labels `kept`: diagonals taken, and the other labels summed over."""
    sizes = _sizes([term])
    order = [*kept, *(label for label in sizes if label not in kept)]
    follows = [order.index(label) for label in term.labels]
    spread: Traced = layout.rearrange(term.array, [sizes[label] for label in order], follows)
    return Term(np.sum(spread, tuple(range(len(kept), len(order))), spread.dtype), kept)


def contracted(a: Term, b: Term, kept: Labels) -> Term:
    """The product of two terms of one dtype, summed over the labels that are not `kept`."""

    def trimmed(term: Term, other: Term) -> Term:
        needed = [label for label in term.labels if label in kept or label in other.labels]
        return term if len(needed) == len(term.labels) else _summed(term, [*dict.fromkeys(needed)])

    dtype, terms = a.array.dtype, (trimmed(a, b), trimmed(b, a))
    sizes = _sizes(terms)
    order = [*kept, *(label for label in sizes if label not in kept)]
    x, y = (
        Operand(traced(array, accumulator(dtype)), [*map(order.index, labels)])
        for array, labels in terms
    )
    loops = [sizes[label] for label in order]
    summed = tuple(range(len(kept), len(order)))
    if summed and (set(x.loops) != set(y.loops) or dtype.kind != "f"):
        result = primitives.contract(loops, x, y, range(len(kept)))
    else:
        # No element is used twice, so no matrix kernel would help; and the derivative of a plain
        # product has zero times infinity as zero, which `sqrt(x @ x)` needs at the origin.
        multiply = operator.and_ if dtype.kind == "b" else operator.mul
        spread = (layout.rearrange(array, loops, follows) for array, follows in (x, y))
        products: Traced = primitives.elementwise(multiply, *spread)
        result = np.sum(products, summed) if summed else products
    return Term(traced(result, dtype), kept)


def _order(terms: Sequence[Term], kept: Labels, optimize: Any) -> Sequence[Sequence[int]]:
    """Which terms to multiply at each step. NumPy searches for it, on arrays with no memory."""
    if isinstance(optimize, list) and optimize[:1] == ["einsum_path"]:
        return optimize[1:]
    if len(terms) <= 2:
        return [range(len(terms))]
    if not isinstance(optimize, str | tuple):
        search = "optimal" if len(terms) <= _MOST_FOR_EXHAUSTIVE_SEARCH else "greedy"
        optimize = search, np.iinfo(np.intp).max
    numbers = {label: number for number, label in enumerate(_sizes(terms))}
    arguments: list[Any] = []
    for array, labels in terms:
        shape = [n if isinstance(n, int) else _TYPICAL_DYNAMIC_SIZE for n in array.shape]
        arguments += [np.broadcast_to(0.0, shape), [numbers[label] for label in labels]]
    path: Any = np.einsum_path(*arguments, [numbers[k] for k in kept], optimize=optimize)[0]
    return list(path[1:])


def contract_all(terms: Sequence[Term], kept: Labels, optimize: Any = True) -> Traced:
    """The product of any number of terms, two at a time, in a cheap order."""
    pending = [*terms]

    def multiply(a: Term, b: Term) -> Term:
        rest = [*pending, *waiting[2:]]
        needed = {*kept, *(label for term in rest for label in term.labels)}
        labels = [label for label in dict.fromkeys((*a.labels, *b.labels)) if label in needed]
        return contracted(a, b, labels if rest else kept)

    for step in _order(terms, kept, optimize):
        waiting = [pending[k] for k in step]
        pending = [term for k, term in enumerate(pending) if k not in step]
        while len(waiting) > 1:
            waiting[:2] = [multiply(*waiting[:2])]
        pending += waiting
    if len(pending) != 1:
        raise BadValue("this einsum path does not contract all the operands")
    return fresh(_summed(pending[0], kept).array)


def _spelled(numbers: Sequence[Any]) -> str:
    """Subscripts that were given as a list of integers."""
    if not all(n is ... or 0 <= n < len(_LETTERS) for n in numbers):
        raise BadValue(f"a subscript is not within the valid range [0, {len(_LETTERS)})")
    return "".join("..." if n is ... else _LETTERS[n] for n in numbers)


def _labels(subscripts: str, rank: int | None, spread: int = 0) -> list[Hashable]:
    """A letter per axis. An ellipsis stands for negative numbers, which align from the right."""
    before, ellipsis, after = subscripts.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise BadValue(f"invalid einsum subscripts '{subscripts}': they must be letters")
    if rank is not None:
        spread = rank - len(before + after)
    if spread < 0 or (spread and not ellipsis):
        raise BadValue(f"the einsum subscripts '{subscripts}' do not match the number of axes")
    return [*before, *range(-spread, 0), *after]


def _parsed(subscripts: str, arrays: Sequence[Traced]) -> tuple[list[Term], Labels]:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if len(groups := inputs.split(",")) != len(arrays):
        raise BadValue(
            f"einsum got subscripts for {len(groups)} operands, and {len(arrays)} arrays"
        )
    terms = [Term(a, _labels(group, a.ndim)) for a, group in zip(arrays, groups, strict=True)]
    for array, labels in terms:
        for label, size in zip(labels, array.shape, strict=True):
            message = f"the axes that einsum collapses for the subscript {label!r} differ in size"
            common_size(array.shape[labels.index(label)], size, message)
    uses = Counter(label for term in terms for label in term.labels)
    if not arrow:
        output = "..." + "".join(letter for letter in _LETTERS if uses[letter] == 1)
    kept = _labels(output, None, sum(isinstance(label, int) for label in uses))
    if len(set(kept)) != len(kept) or not set(kept) <= set(uses):
        raise BadValue(
            f"each output subscript of '{subscripts}' must be in an input, and be unique"
        )
    return terms, kept


@implements(np.einsum)
def einsum(*operands: Any, optimize: Any = False, dtype: Any = None, casting: str = "safe") -> Any:
    if isinstance(operands[0], str):
        subscripts, arrays = operands[0], operands[1:]
    else:
        arrays = operands[: len(operands) // 2 * 2 : 2]
        subscripts = ",".join(map(_spelled, operands[1::2]))
        subscripts += f"->{_spelled(operands[-1])}" if len(operands) % 2 else ""
    if dtype is not None:
        for array in arrays:
            check_cast(traced(array).dtype, dtype, casting)
    terms, kept = _parsed(subscripts, promoted(*(traced(array, dtype) for array in arrays)))
    result = contract_all(terms, kept, optimize)
    if len(terms) == 1 and set(kept) == set(terms[0].labels) and kept:
        return result.viewing(terms[0].array)  # NumPy returns a view when nothing is summed
    return result
