"""A module's arguments or results, with their arrays taken out."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pullback.dialect.errors import BadType
from pullback.trace import trees


@dataclass(frozen=True)
class Skeleton:
    """A structure, and the leaves of it that are not arrays, by position."""

    structure: trees.Structure
    constants: dict[int, object]

    @classmethod
    def split(cls, tree: object, is_array: Callable[[Any], bool]) -> tuple["Skeleton", list[Any]]:
        leaves, structure = trees.flatten(_plain(tree))
        constants = {i: leaf for i, leaf in enumerate(leaves) if not is_array(leaf)}
        return cls(structure, constants), [*filter(is_array, leaves)]

    def filled(self, arrays: Iterable[Any]) -> Any:
        return trees.unflatten_with(self.structure, self.constants, arrays)

    def arrays_of(self, tree: object, name: str) -> list[Any]:
        """The arrays of a tree that must be like this one in all else."""
        what = f"the (args, kwargs) of {name}, like the examples,"
        leaves = trees.leaves_like(self.structure, _plain(tree), what)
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
    leaves, structure = trees.flatten(tree, lambda branch: isinstance(branch, Mapping))
    return structure.unflatten(
        {key: _plain(value) for key, value in leaf.items()} if isinstance(leaf, Mapping) else leaf
        for leaf in leaves
    )
