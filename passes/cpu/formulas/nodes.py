"""The nodes of a formula, and the constructors that keep them in normal form."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

from mlir import ir

from pullback.dialect.masks import Mask, Scale
from pullback.dialect.value import Value
from pullback.passes.analysis.linear import Linear
from pullback.passes.builders.masks import needs_no_mask
from pullback.passes.ir import types
from pullback.passes.ir.expr import PREDICATES, integer_attribute

# Besides these kinds, a node may be any elementwise op, under its own name.
CONSTANT = "constant"  # data: the number
NOTHING = "nothing"  # the zero that an accumulation starts from: adding it changes nothing
VALUE = "value"  # data: a scalar defined outside the loops
LOOP = "loop"  # data: the loop's number
LINEAR = "linear"  # an index; data: a constant, and a coefficient per argument
LOAD = "load"  # data: a `Source`; an argument per axis
NEGATIVE = "negative"  # whether an index is below zero
CHOOSE = "choose"  # like `arith.select`, but only the chosen side is evaluated
GUARD = "guard"  # its first argument, once the second is asserted; data: attributes, location


class Has:
    """Bits that say which kinds occur in a formula."""

    LOAD, CHOICE, GUARD = 1, 2, 4


_BITS = {LOAD: Has.LOAD, CHOOSE: Has.CHOICE, GUARD: Has.GUARD}


class Source(NamedTuple):
    """A tensor, or a buffer as it is after `version` writes."""

    value: Value
    version: int = 0


class Formula:
    """A scalar. `loops` has bit `d` set if it depends on loop `d`."""

    __slots__ = ("args", "data", "depth", "has", "kind", "loops", "serial", "type")

    def __init__(
        self, kind: str, type: ir.Type, args: tuple["Formula", ...], data: Any, serial: int
    ) -> None:
        self.kind, self.type, self.args, self.data, self.serial = kind, type, args, data, serial
        self.loops: int = 1 << data if kind == LOOP else 0
        self.has: int = _BITS.get(kind, 0)
        self.depth: int = 0
        for arg in args:
            self.loops |= arg.loops
            self.has |= arg.has
            self.depth = max(self.depth, arg.depth + 1)

    def moves_with(self, loop: int) -> bool:
        return bool(self.loops >> loop & 1)

    @property
    def is_constant(self) -> bool:
        return self.kind == CONSTANT or self.kind == NOTHING


P = ParamSpec("P")
R = TypeVar("R")
_TABLE: ContextVar[dict[Any, Any]] = ContextVar("formulas")


@contextmanager
def formulas() -> Iterator[None]:
    """The scope in which equal nodes are identical. No value they name may be erased inside."""
    token = _TABLE.set({})
    try:
        yield
    finally:
        _TABLE.reset(token)


def remembered(function: Callable[P, R]) -> Callable[P, R]:
    """Caches a function of nodes for as long as their scope lasts."""

    @wraps(function)
    def recall(*args: P.args, **kwargs: P.kwargs) -> R:
        table, key = _TABLE.get(), (function, args, *kwargs.items())
        if key not in table:
            table[key] = function(*args, **kwargs)
        return cast(R, table[key])

    return recall


def intern(kind: str, type: ir.Type, args: Sequence[Formula] = (), data: Any = None) -> Formula:
    table, arguments = _TABLE.get(), tuple(args)
    key = (kind, type, arguments, as_key(data))
    node: Formula | None = table.get(key)
    if node is None:
        node = table[key] = Formula(kind, type, arguments, data, len(table))
    return node


def as_key(data: Any) -> Any:
    """The text of a float tells -0.0 from 0.0, and makes NaN equal itself."""
    return repr(data) if isinstance(data, float) else data


def number(value: int | float, type: ir.Type) -> Formula:
    return intern(CONSTANT, type, (), float(value) if types.is_float(type) else int(value))


def nothing(type: ir.Type, zero: float = 0.0) -> Formula:
    return intern(NOTHING, type, (), zero if types.is_float(type) else 0)


def index(value: int) -> Formula:
    return intern(CONSTANT, types.index(), (), value)


def loop(position: int) -> Formula:
    return intern(LOOP, types.index(), (), position)


def load(source: Source, indices: Sequence[Formula]) -> Formula:
    return intern(LOAD, types.element(source.value.type), indices, source)


def form(node: Formula) -> Linear[Formula]:
    """An index as a constant plus multiples of other nodes."""
    if node.kind == LINEAR:
        return Linear(node.data[0], dict(zip(node.args, node.data[1], strict=True)))
    return Linear(node.data) if node.is_constant else Linear.of(node)


def linear(parts: Iterable[tuple[Formula, int]], offset: int = 0) -> Formula:
    """The index `offset + sum(node * coefficient)`."""
    total = Linear.sum(((form(part), scale) for part, scale in parts), offset)
    atoms = sorted(total.terms, key=lambda atom: atom.serial)
    scales = tuple(total.terms[atom] for atom in atoms)
    if not atoms:
        return index(total.constant)
    if total.constant == 0 and scales == (1,):
        return atoms[0]
    return intern(LINEAR, types.index(), atoms, (total.constant, scales))


def stride(node: Formula, along: int) -> int | None:
    """How far an index moves per step of a loop, or None if that is not one number."""
    if not node.moves_with(along):
        return 0
    moving = [(atom, scale) for atom, scale in form(node).terms.items() if atom.moves_with(along)]
    return moving[0][1] if len(moving) == 1 and moving[0][0].kind == LOOP else None


def negative(position: Formula) -> Formula:
    if position.is_constant:
        return number(position.data < 0, types.boolean())
    total = form(position)
    if total.constant >= 0 and all(
        a.kind == LOOP and scale > 0 for a, scale in total.terms.items()
    ):
        return number(False, types.boolean())
    return intern(NEGATIVE, types.boolean(), [position])


def choose(condition: Formula, then: Formula, otherwise: Formula) -> Formula:
    if condition.is_constant or then is otherwise:
        return then if condition.is_constant and condition.data else otherwise
    return intern(CHOOSE, then.type, [condition, then, otherwise])


def guard(value: Formula, condition: Formula, message: Any) -> Formula:
    if condition.is_constant and condition.data:
        return value
    return intern(GUARD, value.type, [value, condition], message)


def operation(name: str, type: ir.Type, args: Sequence[Formula], attributes: Any = ()) -> Formula:
    """An `arith` or `math` op. `attributes` is a tuple of names with their attributes."""
    simplify = _SIMPLIFY.get(name)
    simpler = simplify(type, *args) if simplify else None
    node = simpler or intern(name, type, args, attributes)
    if (mask := mask_of(node)) is not None:
        derivative, factor = (arg.data if arg.is_constant else None for arg in node.args)
        if needs_no_mask(mask, derivative, factor):
            return unmasked(node)
        return node.args[0] if derivative == 0 and Mask.DEAD_FACTOR not in mask else node
    return node


def mask_of(node: Formula) -> Mask | None:
    if node.kind != Scale.name:
        return None
    return Mask.stored(node.data[0][1]) if node.data else Mask.NONE


def unmasked(node: Formula) -> Formula:
    """The IEEE product that an `ad.scale` equals, unless that is NaN or zero."""
    if (mask := mask_of(node)) is None:
        return node
    return operation("arith.divf" if Mask.DIVIDE in mask else "arith.mulf", node.type, node.args)


def compare(predicate: str, a: Formula, b: Formula) -> Formula:
    """An `arith.cmpf` or `arith.cmpi`, with the predicate as the IR spells it."""
    name = "arith.cmpf" if types.is_float(a.type) else "arith.cmpi"
    stored = integer_attribute(PREDICATES[name].index(predicate))
    return operation(name, types.boolean(), [a, b], (("predicate", stored),))


def is_comparison(node: Formula, predicate: str) -> bool:
    return node.kind in PREDICATES and PREDICATES[node.kind][node.data[0][1].value] == predicate


def rebuild(node: Formula, args: Sequence[Formula]) -> Formula:
    """A node like `node`, of other arguments."""
    kind = node.kind
    if kind == LINEAR:
        return linear(zip(args, node.data[1], strict=True), node.data[0])
    if kind == LOAD:
        return intern(LOAD, node.type, args, node.data)
    if kind == NEGATIVE:
        return negative(*args)
    if kind == CHOOSE:
        return choose(*args)
    if kind == GUARD:
        return guard(args[0], args[1], node.data)
    return operation(kind, node.type, args, node.data)


def _equals(node: Formula, value: float) -> bool:
    return node.is_constant and bool(node.data == value)


def _add_floats(type: ir.Type, a: Formula, b: Formula) -> Formula | None:
    if a.kind == b.kind == NOTHING:
        return nothing(type, a.data + b.data)
    if NOTHING in (a.kind, b.kind):
        return b if a.kind == NOTHING else a
    if (both := _complementary(a, b)) is not None:
        return both
    if a.kind == "arith.addf" and (both := _complementary(a.args[1], b)) is not None:
        return operation("arith.addf", type, [a.args[0], both])
    return None


def _complementary(a: Formula, b: Formula) -> Formula | None:
    """The sum of two choices of which one is nothing on each side, as the halves of a roll are."""
    if a.kind != CHOOSE or b.kind != CHOOSE or a.args[0] is not b.args[0]:
        return None
    sides = [(a.args[k], b.args[k]) for k in (1, 2)]
    if not all(NOTHING in (x.kind, y.kind) for x, y in sides):
        return None
    return choose(a.args[0], *(y if x.kind == NOTHING else x for x, y in sides))


def _subtract_floats(_: ir.Type, a: Formula, b: Formula) -> Formula | None:
    return a if b.kind == NOTHING else None


def _multiply_floats(_: ir.Type, a: Formula, b: Formula) -> Formula | None:
    return b if _equals(a, 1) else a if _equals(b, 1) else None


def _divide_floats(type: ir.Type, a: Formula, b: Formula) -> Formula | None:
    """Dividing by a power of two is multiplying by its reciprocal, exactly."""
    if b.is_constant and 2**-8 <= abs(b.data) <= 2**8 and abs(math.frexp(b.data)[0]) == 0.5:
        return operation("arith.mulf", type, [a, number(1 / b.data, type)])
    return None


def _power(type: ir.Type, base: Formula, exponent: Formula) -> Formula | None:
    if _equals(exponent, 2):
        return operation("arith.mulf", type, [base, base])
    return base if _equals(exponent, 1) else None


def _weighted(sign: int) -> Callable[..., Formula | None]:
    return lambda type, a, b: linear([(a, 1), (b, sign)]) if _are_small(type, a, b) else None


def _multiply_integers(type: ir.Type, a: Formula, b: Formula) -> Formula | None:
    if not _are_small(type, a, b):
        return None
    factor, other = (a, b) if a.is_constant else (b, a)
    return linear([(other, factor.data)]) if factor.is_constant else None


def _are_small(type: ir.Type, *nodes: Formula) -> bool:
    """Whether these are indices whose constants cannot wrap when they are combined."""
    if not isinstance(type, ir.IndexType):
        return False
    return all(abs(n) < 2**31 for x in map(form, nodes) for n in (x.constant, *x.terms.values()))


def _cast_index(type: ir.Type, x: Formula) -> Formula | None:
    if not isinstance(type, ir.IndexType) or types.width(x.type) != 64:
        return None
    if x.is_constant:
        return index(x.data)
    if x.kind == "arith.index_cast":
        return x.args[0]
    if x.kind in ("arith.addi", "arith.subi", "arith.muli") and not x.has:
        return operation(x.kind, type, [operation("arith.index_cast", type, [a]) for a in x.args])
    return None


def _select(type: ir.Type, condition: Formula, then: Formula, otherwise: Formula) -> Formula | None:
    if condition.is_constant:
        return then if condition.data else otherwise
    is_by_position = condition.kind == NEGATIVE and not condition.has
    if is_by_position and types.is_float(type) and not (then.has | otherwise.has) & Has.GUARD:
        return choose(condition, then, otherwise)  # which a loop can be split at
    return then if then is otherwise and not condition.has & Has.GUARD else None


_SIMPLIFY: dict[str, Callable[..., Formula | None]] = {
    "arith.addf": _add_floats,
    "arith.subf": _subtract_floats,
    "arith.mulf": _multiply_floats,
    "arith.divf": _divide_floats,
    "math.powf": _power,
    "math.fpowi": _power,
    "arith.addi": _weighted(1),
    "arith.subi": _weighted(-1),
    "arith.muli": _multiply_integers,
    "arith.index_cast": _cast_index,
    "arith.select": _select,
}
