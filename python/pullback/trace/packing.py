"""Long lists of floats cross the boundary of a transform as one array, not as thousands."""

from typing import Any, cast

import numpy as np
import optree

from pullback.trace import trees
from pullback.trace.primitives import whole_of
from pullback.trace.tracer import Tracer

LONG_LIST = 64


class _Packed:
    """A node of a tree whose one leaf is an array, and which unflattens as a list."""

    def __init__(self, array: Any, *, is_weak: bool) -> None:
        self.array, self.is_weak = array, is_weak


def _elements(is_weak: Any, children: Any) -> Any:
    (array,) = children
    if not isinstance(array, Tracer):
        return [*array]
    elements = [Tracer(array[k].node, weak=is_weak) for k in range(len(array))]
    for k, element in enumerate(elements):
        element.node.element_of = array.node, k
    return elements


def _parts(node: Any) -> Any:
    return [node.array], node.is_weak


optree.register_pytree_node(cast(Any, _Packed), _parts, _elements, namespace=trees.NAMESPACE)


def _is_long_list(branch: Any) -> bool:
    if type(branch) is not list or len(branch) < LONG_LIST:
        return False
    if isinstance(branch[0], Tracer):
        return whole_of(branch) is not None and len({x.weak for x in branch}) == 1
    return {*map(type, branch)} in ({float}, {np.float64})


def _pack(leaf: Any) -> Any:
    if not _is_long_list(leaf):
        return leaf
    if isinstance(leaf[0], Tracer):
        return _Packed(whole_of(leaf), is_weak=leaf[0].weak)
    return _Packed(np.array(leaf), is_weak=type(leaf[0]) is float)


def packed(tree: Any) -> Any:
    """The same tree, if it has no such list."""
    leaves, structure = trees.flatten(tree, _is_long_list)
    return structure.unflatten(map(_pack, leaves)) if list in map(type, leaves) else tree
