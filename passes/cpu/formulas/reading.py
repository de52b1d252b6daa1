"""Turning the body of a linalg op into formulas."""

from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula, Has
from pullback.passes.cpu.formulas.rewriting import reachable
from pullback.passes.ir import types
from pullback.passes.ir.access import Index, from_affine
from pullback.passes.ir.expr import Size, predicate
from pullback.passes.ir.slices import Slice
from pullback.passes.ir.walk import attribute, attributes, body, ops, producer, walk

# Formulas are walked recursively, so none may be deeper than this.
MAX_DEPTH = 120

_SCALAR = Trait(traits.ELEMENTWISE, traits.ELEMENT_READ, traits.CHECK, "affine.apply")
_READABLE = Trait(_SCALAR, traits.LINALG_BODY, "scf.if scf.yield")
_AFFINE_OPS = {
    ir.AffineAddExpr: "arith.addi",
    ir.AffineMulExpr: "arith.muli",
    ir.AffineFloorDivExpr: "arith.floordivsi",
    ir.AffineCeilDivExpr: "arith.ceildivsi",
}
_HINTS = ("fastmath", "overflowFlags")

Loader = Callable[[Value, list[Formula]], Formula]


def is_plain(type: ir.Type) -> bool:
    """Whether formulas can hold scalars of this type."""
    known = types.is_number(type) and not isinstance(type, ir.ShapedType)
    return known and types.width(type) in (1, 8, 16, 32, 64)


def is_scalar_op(op: ir.Operation) -> bool:
    """Whether `Reader` can read an op that has no regions."""
    is_known = op.name in _SCALAR and len(op.results) <= 1
    return is_known and all(is_plain(result.type) for result in op.results)


def is_readable(op: ir.Operation) -> bool:
    """Whether the body of a linalg op is scalar code that formulas can express."""
    depths: dict[Value, int] = {}
    for inner in walk(op)[1:]:
        name, results = inner.name, list(inner.results)
        if name not in _READABLE or (name in traits.ELEMENTWISE and len(results) != 1):
            return False
        if name == "scf.if" and not results:
            return False
        depth = 1 + max((depths.get(operand, 0) for operand in inner.operands), default=0)
        if name == "scf.yield":
            results = list(inner.parent.results)  # type: ignore[union-attr]
        for result in results:
            depths[result] = max(depth, depths.get(result, 0))
            if depth > MAX_DEPTH or not is_plain(result.type):
                return False
    return all(is_plain(argument.type) for argument in body(op).arguments)


def scalar(value: Value) -> Formula:
    """A scalar from outside the loops."""
    if (op := producer(value, "arith.constant")) is not None:
        return nodes.number(attribute(op, "value").value, value.type)
    return nodes.intern(nodes.VALUE, value.type, (), value)


def size_node(size: Size) -> Formula:
    return nodes.index(size) if isinstance(size, int) else scalar(size)


def positions_in(box: Slice, indices: Sequence[Formula]) -> list[Formula]:
    """Where an element of a slice lies in the whole tensor."""
    inner = iter(indices)
    positions = []
    for axis, (offset, step) in enumerate(zip(box.offsets, box.strides, strict=True)):
        index = nodes.index(0) if axis in box.dropped else next(inner)
        moved = nodes.operation("arith.muli", index.type, [index, size_node(step)])
        positions.append(nodes.linear([(size_node(offset), 1), (moved, 1)]))
    return positions


def affine(expr: Index, dims: Sequence[Formula], symbols: Sequence[Formula] = ()) -> Formula:
    if isinstance(expr, int):
        return dims[expr]
    if isinstance(expr, ir.AffineConstantExpr):
        return nodes.index(expr.value)
    if isinstance(expr, ir.AffineSymbolExpr):
        return symbols[expr.position]
    assert isinstance(expr, ir.AffineBinaryExpr)
    a, b = (affine(from_affine(side), dims, symbols) for side in (expr.lhs, expr.rhs))
    if type(expr) in _AFFINE_OPS:
        return nodes.operation(_AFFINE_OPS[type(expr)], a.type, [a, b])
    whole = nodes.operation(
        "arith.muli", a.type, [nodes.operation("arith.floordivsi", a.type, [a, b]), b]
    )
    return nodes.linear([(a, 1), (whole, -1)])


class Reader:
    """Reads scalar ops in order. `checks` are the assertions that have been made so far."""

    def __init__(self, positions: Sequence[Formula], load: Loader) -> None:
        self.positions, self.load = positions, load
        self.known: dict[Value, Formula] = {}
        self.checks: list[tuple[Formula, Any]] = []

    def node(self, value: Value) -> Formula:
        return self.known.get(value) or scalar(value)

    def block(self, block: ir.Block) -> list[Formula]:
        """What a block yields. Its assertions guard that, and whatever could trap after them."""
        *contents, last = ops(block)
        inherited = len(self.checks)
        for op in contents:
            self.read(op)
        own, self.checks = self.checks[inherited:], self.checks[:inherited]
        return [_guarded_once(self.node(value), own) for value in last.operands]

    def read(self, op: ir.Operation) -> None:
        if op.name == "cf.assert":
            stated = tuple(attributes(op).items())
            self.checks.append((self.node(op.operands[0]), (stated, op.location)))
        elif op.name == "scf.if":
            condition = self.node(op.operands[0])
            sides = zip(self.block(body(op)), self.block(body(op, 1)), strict=True)
            for result, (then, otherwise) in zip(op.results, sides, strict=True):
                self.known[result] = nodes.choose(condition, then, otherwise)
        else:
            self.known[op.result] = self._value(op)

    def _value(self, op: ir.Operation) -> Formula:
        name, operands, checks = op.name, list(op.operands), self.checks
        if name == "arith.constant":
            return scalar(op.result)
        if name == "linalg.index":
            return self.positions[int(attribute(op, "dim").value)]
        if name in traits.ELEMENT_READ:
            return self.load(operands[0], _guard_indices([*map(self.node, operands[1:])], checks))
        args = [self.node(operand) for operand in operands]
        if name == "affine.apply":
            layout = attribute(op, "map").value
            return affine(
                from_affine(layout.results[0]), args[: layout.n_dims], args[layout.n_dims :]
            )
        if name == "arith.cmpi" and predicate(op) == "slt" and (test := _sign_test(*args)):
            return test
        if checks and name in traits.INTEGER_DIVISION:
            args[1] = _guarded_once(args[1], checks)
        stored = op.attributes
        attributes = tuple((key, stored[key]) for key in stored if key not in _HINTS)
        return nodes.operation(name, op.result.type, args, attributes)


def _sign_test(x: Formula, bound: Formula) -> Formula | None:
    """`x < bound` in the form that loops can be split at, if that is an index below zero."""
    if x.kind == "arith.index_cast" and types.width(x.type) == 64:
        x = x.args[0]
    is_sign = bound.is_constant and bound.data == 0 and isinstance(x.type, ir.IndexType)
    return nodes.negative(x) if is_sign else None


def read_body(
    block: ir.Block, arguments: Sequence[Formula | None], positions: Sequence[Formula], load: Loader
) -> list[Formula]:
    """What a readable body yields, where its loops stand at `positions`."""
    reader = Reader(positions, load)
    pairs = zip(block.arguments, arguments, strict=True)
    reader.known.update((argument, node) for argument, node in pairs if node is not None)
    return reader.block(block)


def _guarded_once(value: Formula, checks: Sequence[tuple[Formula, Any]]) -> Formula:
    """`value`, behind those of `checks` that evaluating it does not make already."""
    made = _certain_checks(value) if checks else set()
    for condition, message in checks:
        if condition not in made:
            value = nodes.guard(value, condition, message)
    return value


def _certain_checks(root: Formula) -> set[Formula]:
    pending, seen, found = [root], {root}, set()
    while pending:
        node = pending.pop()
        if node.kind == nodes.GUARD:
            found.add(node.args[1])
        always = node.args[:1] if node.kind == nodes.CHOOSE else node.args
        fresh = [arg for arg in always if arg.has & Has.GUARD and arg not in seen]
        seen.update(fresh)
        pending += fresh
    return found


def _guard_indices(indices: list[Formula], checks: Sequence[tuple[Formula, Any]]) -> list[Formula]:
    """Puts each check on the indices that it is about, so that it follows them through fusion."""
    if not checks or not indices:
        return indices
    guarded = list(indices)
    for condition, message in checks:
        tested = set(reachable([condition]))
        about = [k for k, position in enumerate(indices) if _is_tested(position, tested)]
        for k in about or range(len(indices)):
            guarded[k] = nodes.guard(guarded[k], condition, message)
    return guarded


def _is_tested(position: Formula, tested: set[Formula]) -> bool:
    """Whether an index comes from data that a condition looks at."""
    data = (node for node in reachable([position]) if node.kind in (nodes.LOAD, nodes.VALUE))
    return any(node in tested for node in data)
