"""Nested arguments and results, with their arrays taken out."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import optree

from pullback.dialect.errors import BadType


@dataclass(frozen=True)
class Skeleton:
    """A structure, and the leaves of it that are not arrays, by position."""

    structure: optree.PyTreeSpec
    constants: dict[int, object]

    @classmethod
    def split(cls, tree: object, is_array: Callable[[Any], bool]) -> tuple["Skeleton", list[Any]]:
        leaves, structure = optree.tree_flatten(_plain(tree))
        constants = {i: leaf for i, leaf in enumerate(leaves) if not is_array(leaf)}
        return cls(structure, constants), [*filter(is_array, leaves)]

    def filled(self, arrays: Iterable[Any]) -> Any:
        given, positions = iter(arrays), range(self.structure.num_leaves)
        leaves = [self.constants[i] if i in self.constants else next(given) for i in positions]
        return self.structure.unflatten(leaves)

    def arrays_of(self, tree: object, name: str) -> list[Any]:
        """The arrays of a tree that must be like this one in all else."""
        leaves, structure = optree.tree_flatten(_plain(tree))
        if structure != self.structure:
            raise BadType(
                f"{name} was exported for (args, kwargs) like {self.structure}, got {structure}; "
                "pass them as you passed the examples"
            )
        for position, constant in self.constants.items():
            if type(leaves[position]) is not type(constant) or leaves[position] != constant:
                raise BadType(
                    f"{name} was exported with the constant argument {constant!r}, got "
                    f"{leaves[position]!r}; export it again, or make the example a tensor. "
                    "Under jit, keep the constant inside the traced function"
                )
        return [leaf for i, leaf in enumerate(leaves) if i not in self.constants]


def _plain(tree: Any) -> Any:
    """The same tree, with a dict for each mapping: libraries return classes of their own."""
    return optree.tree_map(
        lambda node: {k: _plain(v) for k, v in node.items()} if isinstance(node, Mapping) else node,
        tree,
        is_leaf=lambda node: isinstance(node, Mapping),
    )
