"""What each op needs in order to be safe."""

import math
from collections.abc import Callable, Iterator

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.errors import Unsupported
from pullback.dialect.value import Value
from pullback.passes.analysis.linear import Linear, of_affine
from pullback.passes.analysis.ranges import Sum, build
from pullback.passes.analysis.structured import Structured
from pullback.passes.builders.generics import evaluate, generic, loop_index
from pullback.passes.builders.tensors import extract, full, groups_of
from pullback.passes.cpu.checks.guard import Guard
from pullback.passes.ir import types
from pullback.passes.ir.access import Access, loops_in
from pullback.passes.ir.expr import Expr, check, compare, create, emit, exprs, like, select
from pullback.passes.ir.slices import Slice, join_sizes
from pullback.passes.ir.walk import attribute, constant_value

Rule = Callable[[Guard, ir.Operation], None]
_RULES: dict[str, Rule] = {}
# Of one loop in an index. The sum of a few cannot wrap around to where it would be in bounds.
_LONGEST_REACH = 2**60


def _checks(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def rule_for(op: ir.Operation) -> Rule | None:
    if op.name in traits.INTEGER_DIVISION:
        return division
    return structured if Structured.matches(op) else _RULES.get(op.name)


def _sizes(guard: Guard, tensor: Value) -> list[Sum]:
    return [guard.size(tensor, axis) for axis in range(types.rank(tensor.type))]


def _result_is(guard: Guard, op: ir.Operation, sizes: list[Sum]) -> None:
    """Holds a result to the sizes that its type states."""
    for axis, static in enumerate(types.static_shape(op.result.type)):
        if static is not None:
            message = (
                f"'{op.name}' gives {op.result.type}, but the size of axis {axis} is not {static}"
            )
            guard.equal(sizes[axis], Linear(static), message)


def _out_of_bounds(what: str, tensor: Value, axis: int) -> str:
    return f"{what} is out of bounds for axis {axis} of {tensor.type}"


@_checks("tensor.extract", "tensor.insert")
def element(guard: Guard, op: ir.Operation) -> None:
    tensor, *indices = list(op.operands)[op.name == "tensor.insert" :]
    for axis, index in enumerate(indices):
        message = _out_of_bounds("an index", tensor, axis)
        guard.within(guard.of(index), guard.size(tensor, axis), message)


@_checks("tensor.extract_slice", "tensor.insert_slice")
def slice_(guard: Guard, op: ir.Operation) -> None:
    writes = op.name == "tensor.insert_slice"
    tensor, part = op.operands[writes], Slice.of(op)
    for axis, fields in enumerate(zip(part.offsets, part.sizes, part.strides, strict=True)):
        offset, size, stride = map(guard.of, fields)
        extent, message = guard.size(tensor, axis), _out_of_bounds("a slice", tensor, axis)
        guard.natural(size, "a slice has a negative size")
        if size == Linear(0):
            continue
        if (
            stride == Linear(1)
            and guard.is_natural(offset)
            and guard.is_natural(extent - offset - size)
        ):
            continue
        is_empty = None if guard.is_natural(size - 1) else build(size).eq(0)
        guard.within(offset, extent, message, unless=is_empty)
        if size == Linear(1):
            continue
        if not stride.terms and max(map(abs, guard.interval(size * stride.constant))) < 2**62:
            guard.within(offset + (size - 1) * stride.constant, extent, message, unless=is_empty)
            continue
        reach, overflow = _multiply(build(size) - 1, abs(build(stride)))
        last = build(offset) + select(build(stride) < 0, -reach, reach)
        check(
            build(size).eq(0) | (~overflow & compare("ult", last, build(extent))),
            message,
            "index",
        )
    if writes:
        piece = op.operands[0]
        for actual, stated in zip(_sizes(guard, piece), part.shape, strict=True):
            guard.equal(actual, guard.of(stated), f"a {piece.type} does not fit the slice it fills")


def _multiply(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The product of two sizes, and whether it overflows."""
    low, high = exprs(create("arith.mului_extended", [a.type] * 2, [a, b]).results)
    return low, high.ne(0) | (low < 0)


@_checks("tensor.empty", "bufferization.alloc_tensor")
def empty(guard: Guard, op: ir.Operation) -> None:
    for size in (operand for operand in op.operands if operand.type == types.index()):
        guard.natural(guard.of(size), f"a size of {op.result.type} is negative")


@_checks("tensor.cast")
def cast(guard: Guard, op: ir.Operation) -> None:
    if not types.is_tensor(op.operands[0].type) or not types.is_tensor(op.result.type):
        raise Unsupported.at(op, "cannot compile a tensor of unknown rank; give it a ranked type")
    _result_is(guard, op, _sizes(guard, op.operands[0]))


@_checks("tensor.dim")
def dim(guard: Guard, op: ir.Operation) -> None:
    tensor, axis = op.operands
    message = f"an axis is out of bounds for {tensor.type}"
    guard.within(guard.of(axis), Linear(types.rank(tensor.type)), message)


@_checks("tensor.collapse_shape")
def collapse(guard: Guard, op: ir.Operation) -> None:
    if not types.rank(op.result.type):
        for size in _sizes(guard, op.operands[0]):
            guard.equal(size, Linear(1), f"a {op.operands[0].type} does not hold just one element")


@_checks("tensor.expand_shape")
def expand(guard: Guard, op: ir.Operation) -> None:
    sizes = [guard.of(size) for size in join_sizes(op, 1, "static_output_shape")[0]]
    message = f"cannot reshape a {op.operands[0].type} to {op.result.type}: the sizes disagree"
    for size in sizes:
        guard.natural(size, f"a size of {op.result.type} is negative")
    for group, whole in zip(groups_of(op), _sizes(guard, op.operands[0]), strict=True):
        parts = [sizes[axis] for axis in group if sizes[axis] != Linear(1)] or [Linear(1)]
        if len(parts) == 1:
            guard.equal(parts[0], whole, message)
        elif whole.terms or any(part.terms for part in parts):
            product = build(parts[0])
            for part in parts[1:]:
                product, overflow = _multiply(product, build(part))
                check(~overflow, message, "shape")
            check(product.eq(build(whole)), message, "shape")


@_checks("tensor.concat")
def concat(guard: Guard, op: ir.Operation) -> None:
    along, (total, *others) = attribute(op, "dim").value, (_sizes(guard, x) for x in op.operands)
    for sizes in others:
        for axis, size in enumerate(sizes):
            if axis == along:
                total[axis] += size
            else:
                guard.equal(total[axis], size, f"concatenated tensors differ along axis {axis}")
    _result_is(guard, op, total)


@_checks("tensor.pad")
def pad(guard: Guard, op: ir.Operation) -> None:
    sizes = _sizes(guard, op.operands[0])
    for amounts in join_sizes(op, 1, "static_low", "static_high"):
        for axis, amount in enumerate(map(guard.of, amounts)):
            guard.natural(amount, f"the padding of axis {axis} is negative")
            guard.natural(2**60 - amount, f"the padding of axis {axis} overflows", "memory")
            sizes[axis] += amount
    _result_is(guard, op, sizes)


def structured(guard: Guard, op: ir.Operation) -> None:
    view = Structured(op)
    loops = guard.loop_sizes(view)
    for position, (operand, indices) in enumerate(view.operands):
        for axis, index in enumerate(indices):
            size = guard.size(operand, axis)
            if not isinstance(index, int):
                _window(guard, loops, index, size, _disagreement(view, position, axis))
            elif size != loops[index]:
                guard.equal(size, loops[index], _disagreement(view, position, axis))


def _disagreement(view: Structured, position: int, axis: int) -> str:
    type = view.operands[position].value.type
    return (
        f"sizes disagree in '{view.op.name}': axis {axis} of operand {position}, a {type}, "
        "does not match the other operands"
    )


def _window(guard: Guard, loops: list[Sum], index: ir.AffineExpr, size: Sum, message: str) -> None:
    """Checks that an index stays inside its axis as the loops run."""
    if Linear(0) in loops:
        return
    origin: list[Sum] = [Linear()] * len(loops)
    moving = sorted(loops_in(index))
    if (first := of_affine(index, origin, [])) is None:
        _every_position(loops, index, size, message)
        return
    least = greatest = first
    for loop in moving:
        moved = of_affine(index, [*origin[:loop], loops[loop] - 1, *origin[loop + 1 :]], [])
        step = of_affine(index, [*origin[:loop], Linear(1), *origin[loop + 1 :]], [])
        if moved is None or step is None:
            raise Unsupported.at(
                guard.op,
                "an indexing map multiplies two loops; read that element with 'tensor.extract'",
            )
        if factor := abs(step.constant - first.constant):
            guard.natural(_LONGEST_REACH // factor + 1 - loops[loop], message)
        if step.constant < first.constant:
            least += moved - first
        else:
            greatest += moved - first
    if not (guard.is_natural(least) and guard.is_natural(size - greatest - 1)):
        limit = build(size)
        fits = compare("ult", build(least), limit) & compare("ult", build(greatest), limit)
        for trips in (trips for trips in loops if trips.terms):
            fits |= build(trips).eq(0)
        check(fits, message, "shape")


def _every_position(loops: list[Sum], index: ir.AffineExpr, size: Sum, message: str) -> None:
    """An index with a division is not monotonic, so it is checked wherever the loops go."""

    def body(elements: list[Expr]) -> list[Expr]:
        position = evaluate(index, [loop_index(loop) for loop in range(len(loops))])
        return [elements[0] | compare("uge", position, limit).astype(elements[0].type)]

    limit = build(size)
    sizes = [build(trips) if trips.terms else trips.constant for trips in loops]
    (failed,) = generic(sizes, [], [Access(full([], 0, types.integer(32)), [])], body)
    check(extract(failed).eq(0), message, "shape")


@_checks("scf.for", "scf.parallel")
def loop(guard: Guard, op: ir.Operation) -> None:
    rank = len(op.regions[0].blocks[0].arguments) if op.name == "scf.parallel" else 1
    is_unsigned = attribute(op, "unsignedCmp") is not None
    for step in exprs(op.operands)[2 * rank : 3 * rank]:
        if not guard.is_natural(guard.of(step) - 1):
            check(step.ne(0) if is_unsigned else step > 0, "the step of a loop must be positive")


def division(guard: Guard, op: ir.Operation) -> None:
    dividend, divisor = exprs(op.operands)
    is_signed = op.name in traits.SIGNED_DIVISION
    if constant_value(divisor) not in (None, 0, -1) or guard.is_natural(guard.of(divisor) - 1):
        return
    guard.of(op.result)  # its range is read now, while the divisor is the plain one
    traps = divisor.eq(0)
    _check_none(traps, "integer division by zero", "division")
    if is_signed:
        overflows = dividend.eq(-(1 << (types.width(dividend.type) - 1))) & divisor.eq(-1)
        traps |= overflows
        if "rem" not in op.name:
            _check_none(overflows, "integer division overflows", "overflow")
    # It must not trap either where it is moved in front of the check, or runs on a spare lane.
    op.operands[1] = select(traps, like(divisor, 1), divisor)


@_checks("math.ipowi")
def power(guard: Guard, op: ir.Operation) -> None:
    base, exponent = exprs(op.operands)
    if not guard.is_natural(guard.of(exponent)):
        traps = base.eq(0) & (exponent < 0)
        _check_none(traps, "integer zero raised to a negative power", "division")
        op.operands[0] = select(traps, like(base, 1), base)


def _check_none(failures: Expr, message: str, kind: str) -> None:
    if isinstance(failures.type, ir.VectorType):
        lanes = math.prod(failures.type.shape)
        flat = emit("vector.shape_cast", ir.VectorType.get([lanes], failures.element), [failures])
        any_of = ir.Attribute.parse("#vector.kind<or>")
        failures = emit("vector.reduction", failures.element, [flat], kind=any_of)
    check(~failures, message, kind)


@_checks("affine.apply", "affine.min", "affine.max")
def affine(guard: Guard, op: ir.Operation) -> None:
    map = attribute(op, "map").value
    for divisor in (divisor for result in map.results for divisor in _divisors(result)):
        alone = ir.AffineMapAttr.get(ir.AffineMap.get(map.n_dims, map.n_symbols, [divisor]))
        value = emit("affine.apply", types.index(), list(op.operands), map=alone)
        guard.natural(
            guard.of(value) - 1, "an affine map must divide by a positive number", "division"
        )


def _divisors(expression: ir.AffineExpr) -> Iterator[ir.AffineExpr]:
    expression = expression.maybe_downcast()
    if isinstance(expression, ir.AffineBinaryExpr):
        yield from (*_divisors(expression.lhs), *_divisors(expression.rhs))
        if not isinstance(expression, ir.AffineAddExpr | ir.AffineMulExpr):
            yield expression.rhs


@_checks("vector.transfer_read", "vector.transfer_write")
def transfer(guard: Guard, op: ir.Operation) -> None:
    writes = op.name == "vector.transfer_write"
    tensor, vector = op.operands[writes], op.operands[0] if writes else op.result
    promised = zip(
        attribute(op, "permutation_map").value.results, attribute(op, "in_bounds"), strict=True
    )
    lengths = {
        axis.position: length if in_bounds.value else 0
        for (axis, in_bounds), length in zip(
            promised, ir.VectorType(vector.type).shape, strict=True
        )
        if isinstance(axis, ir.AffineDimExpr)
    }
    for axis, size in enumerate(_sizes(guard, tensor)):
        start = guard.of(op.operands[writes + 1 + axis])
        message = _out_of_bounds("a vector", tensor, axis)
        guard.natural(start, message, "index")
        if length := lengths.get(axis, 1):
            guard.within(start + (length - 1), size, message)
