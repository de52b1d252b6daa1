"""Recognizing a call that is like the last one, in little enough time for a tiny function."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import optree

from pullback.frontends.python.guards import Guards
from pullback.frontends.python.tiers import Attempt
from pullback.runtime.calling.results import Results
from pullback.trace import trees
from pullback.trace.trees import Static
from pullback.transforms.signatures import CallSignature

_ATOMS = (bool, int, str)  # equal ones of the same type are alike in every way
# From the positional and the keyword arguments to those of a program, or to None.
Flatten = Callable[[tuple[Any, ...], Any], Sequence[Any] | None]


@dataclass(frozen=True, slots=True)
class Shortcut:
    """The steps of a call like the last one. Without `leaves`, its arguments pass as they are."""

    modes: int
    holds: Callable[[], bool] | None
    leaves: Flatten | None
    fast: Callable[..., Results | None]
    rebuild: Callable[[Results], Any]


class Compiled(NamedTuple):
    """A program, and what a call must be like for native code to check the rest.

    A call `is_plain` if nothing in it is static but some positional atoms.
    """

    attempt: Attempt
    modes: int
    is_plain: bool
    leaves: Flatten | None = None

    @classmethod
    def of(
        cls, attempt: Attempt, signature: CallSignature, args: Sequence[Any], kwargs: Any
    ) -> "Compiled":
        modes, structure, leaves = signature
        statics = [x for x in zip(structure.paths(), leaves, strict=True) if type(x[1]) is Static]
        atoms = {
            path[1]: leaf.value
            for path, leaf in statics
            if len(path) == 2 and path[0] == 0 and type(leaf.value) in _ATOMS
        }
        has_labels = any(type(leaf) is tuple and leaf[2:] for leaf in leaves)
        if len(atoms) < len(statics) or has_labels:
            return cls(attempt, modes, is_plain=False)
        given, nesting = trees.flatten((args, kwargs))
        if len(leaves) < len(given):  # a list was packed
            return cls(attempt, modes, is_plain=False)
        is_bare = nesting.child(0).is_one_level() and not kwargs and not atoms
        return cls(attempt, modes, True, None if is_bare else _flattener(nesting, atoms))

    def shortcut(self) -> Shortcut | None:
        attempt, staged = self.attempt, self.attempt.staged
        is_simple = self.is_plain and attempt.is_pure and not attempt.catches
        if not is_simple or (fast := staged.fast_path()) is None:
            return None
        return Shortcut(self.modes, attempt.holds, self.leaves, fast, staged.rebuild)


def _flattener(nesting: trees.Structure, atoms: dict[int, Any]) -> Flatten:
    """One Python expression that takes apart arguments with this nesting and these atoms."""
    names, tests, serial = Guards(are_needed=True), [], itertools.count()

    def leaves(node: trees.Structure, text: str) -> Iterator[str]:
        if node.is_leaf():
            yield text
            return
        own, kind = f"x{next(serial)}", node.type
        if kind is dict:
            keys = names.name(node.entries())
            tests.append(f"type({own} := {text}) is dict and [*{own}] == {keys}")
        elif kind in (list, tuple) or optree.is_namedtuple_class(kind):
            count = node.num_children
            tests.append(f"type({own} := {text}) is {names.name(kind)} and len({own}) == {count}")
        else:
            flatten = names.name(trees.flatten)
            tests.append(f"({own} := {flatten}({text}))[1] == {names.name(node)}")
            yield f"*{own}[0]"
            return
        for key, child in zip(node.entries(), node.children(), strict=True):
            item = f"{own}[{names.name(key)}]"
            if text == "args" and key in atoms:
                atom = names.name(atoms[key])
                tests.append(f"type({item}) is type({atom}) and {item} == {atom}")
            else:
                yield from leaves(child, item)

    found = [*leaves(nesting.child(0), "args"), *leaves(nesting.child(1), "kwargs")]
    return names.compiled(
        f"[{', '.join(found)}] if {' and '.join(tests)} else None", "args, kwargs"
    )
