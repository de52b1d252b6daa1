"""Searching formulas, and rewriting them at other positions."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from pullback.dialect import traits
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import CHOOSE, LOAD, LOOP, NEGATIVE, Formula, Has
from pullback.passes.ir import types

Ranges = Mapping[int, range]


def reachable(
    roots: Iterable[Formula], until: Callable[[Formula], object] | None = None
) -> Iterator[Formula]:
    """Each node under `roots` once. The search stops short of those that `until` holds for."""
    pending = list(dict.fromkeys(roots))
    seen = set(pending)
    while pending:
        node = pending.pop()
        if until and until(node):
            continue
        yield node
        for arg in node.args:
            if arg not in seen:
                seen.add(arg)
                pending.append(arg)


def loads(roots: Iterable[Formula]) -> list[Formula]:
    return [node for node in reachable(roots, lambda n: not n.has & Has.LOAD) if node.kind == LOAD]


def conditions(roots: Iterable[Formula]) -> list[Formula]:
    """What decides the choices under `roots`."""
    return [
        node.args[0]
        for node in reachable(roots, lambda n: not n.has & Has.CHOICE)
        if node.kind == CHOOSE
    ]


def rewriter(
    replacements: Mapping[Formula, Formula],
    affected: Callable[[Formula], object],
    ranges: Ranges | None = None,
    finish: Callable[[Formula], Formula] | None = None,
) -> Callable[[Formula], Formula]:
    """A function that replaces nodes, looking only inside `affected` ones.

    With `ranges`, it also settles the choices that go one way all over those loop ranges.
    `finish` has the last word on each node that is rebuilt.
    """
    done = dict(replacements)

    def rewrite(node: Formula) -> Formula:
        if (result := done.get(node)) is not None:
            return result
        if not (affected(node) or (ranges and node.has & Has.CHOICE)) or node.kind == LOOP:
            return node
        if node.kind == CHOOSE and (side := _settled(rewrite(node.args[0]), ranges)) is not None:
            result = rewrite(node.args[1 if side else 2])
        else:
            result = nodes.rebuild(node, [rewrite(arg) for arg in node.args])
            result = finish(result) if finish else result
        done[node] = result
        return result

    return rewrite


def mover(
    positions: Mapping[int, Formula], ranges: Ranges | None = None
) -> Callable[[Formula], Formula]:
    """A function that puts `positions[d]` in place of loop `d`."""
    mask = sum(1 << d for d in positions)
    replacements = {nodes.loop(d): position for d, position in positions.items()}
    return rewriter(replacements, lambda node: node.loops & mask, ranges)


def moved_to(node: Formula, indices: Sequence[Formula], ranges: Ranges | None = None) -> Formula:
    """The value of `node` where its loops stand at `indices`."""
    moved = {
        d: position
        for d, position in enumerate(indices)
        if node.moves_with(d) and (position.kind != LOOP or position.data != d)
    }
    return mover(moved, ranges)(node) if moved else node


def _settled(condition: Formula, ranges: Ranges | None) -> bool | None:
    if condition.is_constant:
        return bool(condition.data)
    if condition.kind != NEGATIVE or not ranges:
        return None
    total = nodes.form(condition.args[0])
    spans = [span for atom in total.terms if atom.kind == LOOP and (span := ranges.get(atom.data))]
    if len(spans) < len(total.terms):
        return None
    low, high = total.interval((span[0], span[-1]) for span in spans)
    return True if high < 0 else False if low >= 0 else None


_DIVISIONS = {"arith.divf": 8, "math.sqrt": 8, "math.rsqrt": 16}
_TRANSCENDENTAL = 25


@nodes.remembered
def cost(node: Formula) -> int:
    """Roughly how many simple instructions one node takes. Integers and masks are free."""
    kind = nodes.unmasked(node).kind
    if kind in (LOAD, CHOOSE):
        return 1
    if "." not in kind or not types.is_float(node.type):
        return 0
    if (
        kind in ("math.powf", "math.fpowi")
        and node.args[1].is_constant
        and node.args[1].data in range(-8, 9)
    ):
        return 3 if node.args[1].data > 0 else 11  # these are multiplied out
    if kind in _DIVISIONS:
        return _DIVISIONS[kind]
    return 1 if kind in traits.ONE_INSTRUCTION else _TRANSCENDENTAL
