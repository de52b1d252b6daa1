"""Loops and branches that compile to `scf`. Outside a transform they run in Python."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from pullback.dialect.controls import CheckpointLoop
from pullback.dialect.errors import BadType, BadValue, BadWrite
from pullback.frontends.python.branches import record_branch
from pullback.frontends.python.calls import call
from pullback.frontends.python.carries import Carries, Merge
from pullback.frontends.python.loops import like_carries, unrolling
from pullback.frontends.python.session import Region, Retreat, session
from pullback.frontends.python.tiers import eagerly
from pullback.passes.builders import tensors
from pullback.passes.ir import control, types
from pullback.passes.ir.expr import Expr
from pullback.trace import layout, sizes, trees
from pullback.trace.dispatch import direct, obeying_modes
from pullback.trace.dtypes import BOOL, INT64, element_type
from pullback.trace.emission import Emitter, conform, indices, type_of
from pullback.trace.graph import Spec
from pullback.trace.nesting import Inner, private_copy, traced_leaf, traced_leaves
from pullback.trace.primitives import astype, known, record, record_many, result_type
from pullback.trace.state import state
from pullback.trace.tracer import Size, Tracer
from pullback.transforms.carries import Carry

C = TypeVar("C")


def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, C], C],
    init_val: C,
    *,
    unroll: int | bool | None = None,
    checkpoint: bool = False,
) -> C:
    """Runs `carry = body_fun(i, carry)` for `i` in `range(lower, upper)`, and returns the carry.

    The bounds may be traced. The body may update the carry in place, and `init_val` stays as it
    was. With `checkpoint`, the gradient of `n` steps keeps about `2 sqrt(n)` carries instead of
    what every step computed, and runs the loop once more. `unroll` is accepted for JAX's sake:
    the compiler decides that, and results do not depend on it.
    """
    if state.scope is None:
        carry = private_copy(init_val)
        for i in range(_bound(lower), _bound(upper)):
            carry = private_copy(body_fun(i, carry), carry)
        return carry

    def step(i: Tracer, carry: Any) -> Any:
        return call(body_fun, i, carry), None

    return _counted("fori_loop", _bound(lower), _bound(upper), step, init_val, checkpoint)[0]  # type: ignore[no-any-return]


def _bound(bound: Any) -> Any:
    if isinstance(bound, Tracer) and not bound.shape and bound.dtype.kind in "iu":
        return bound if bound.weak else Tracer(astype(bound, INT64).node, weak=True)
    try:
        return operator.index(bound)
    except TypeError:
        raise BadType(f"the bounds of fori_loop must be integers, got {bound!r}") from None


def scan(
    f: Callable[[C, Any], tuple[C, Any]],
    init: C,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    checkpoint: bool = False,
) -> tuple[C, Any]:
    """Runs `carry, y = f(carry, x)` for each `x` along the first axis of `xs`.

    Returns the last carry and the stacked `y`s. Without `xs`, `length` counts the steps, and
    may be traced. With `reverse`, the steps run from last to first and each `y` stays
    beside its `x`. `checkpoint` and `unroll` are as for `fori_loop`.
    """
    if state.scope is None:
        return _scan_in_python(f, init, xs, length, reverse)  # type: ignore[no-any-return]
    arrays, structure = traced_leaves(xs, "the xs of scan")
    count = _length(arrays, None if length is None else sizes.as_position(length))

    def step(i: Tracer, carry: Any) -> Any:
        position = count - 1 - i if reverse else i
        rows = obeying_modes([layout.read_box(x, _row(x, position)) for x in arrays])
        for row in rows:
            row.frozen = "an element of the xs of scan; write to a .copy() of it"
        return _pair(call(f, carry, structure.unflatten(rows)))

    return _counted("scan", 0, count, step, init, checkpoint, reverse)


def _row(array: Tracer, position: Size) -> layout.Box:
    return [position, *(layout.Window(0, size) for size in array.shape[1:])]


def _pair(result: Any) -> Any:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise BadType("the function of scan must return a pair, (carry, y); y may be None")
    return result


def _length(arrays: Sequence[Any], length: "Size | None") -> Size:
    if any(array.ndim == 0 for array in arrays):
        raise BadValue("scan runs along the first axis of its xs, which a scalar lacks")
    lengths = [array.shape[0] for array in arrays] + ([] if length is None else [length])
    if not lengths:
        raise BadValue("scan needs xs or a length")
    count = sizes.common_to_all(lengths, "the lengths that scan gets")
    if not sizes.is_nonnegative(count):
        sizes.require(count >= 0, "the length of scan must not be negative")
    return count


def _scan_in_python(f: Any, init: Any, xs: Any, length: Any, reverse: bool) -> Any:
    leaves, structure = trees.flatten(xs)
    arrays = [np.asarray(direct(leaf)) for leaf in leaves]
    count = operator.index(_length(arrays, None if length is None else operator.index(length)))
    if count == 0:  # only a trace can tell the shapes of the ys
        return eagerly(lambda init, xs: scan(f, init, xs, 0), (init, xs), {})
    carry, ys = private_copy(init), [None] * count
    for i in reversed(range(count)) if reverse else range(count):
        new, y = _pair(f(carry, structure.unflatten(array[i] for array in arrays)))
        ys[i], carry = private_copy(y), private_copy(new, carry)
    return carry, _stacked(ys)


def _stacked(ys: Sequence[Any]) -> Any:
    first = trees.flatten(ys[0])[1]
    columns = zip(*(trees.leaves_like(first, y, "each y of scan") for y in ys), strict=True)
    return first.unflatten(map(np.stack, columns))


def _counted(
    name: str,
    lower: Size,
    upper: Size,
    step: Callable[[Any, Any], Any],
    init: Any,
    checkpoint: bool,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Traces a loop whose `step(i, carry)` returns the next carry, and outputs to be stacked."""
    try:
        with session().tentatively():
            return _rolled(name, lower, upper, step, init, checkpoint, reverse)
    except Retreat as retreat:
        if not (isinstance(lower, int) and isinstance(upper, int) and lower < upper):
            raise
        why = getattr(retreat.reason, "message", "")
    carry, ys = private_copy(init), []
    with unrolling(upper - lower, upper - lower, why) as tally:
        for i in range(lower, upper):
            new, y = step(i, carry)
            carry = private_copy(new, carry)
            ys.append(private_copy(y))
            tally()
    return carry, _stacked(ys[::-1] if reverse else ys)


def _rolled(
    name: str,
    lower: Size,
    upper: Size,
    step: Callable[[Any, Any], Any],
    init: Any,
    checkpoint: bool,
    reverse: bool,
) -> tuple[Any, Any]:
    values, count = sizes.counter(lower, upper), sizes.larger(upper - lower, 0)
    runs = sizes.is_nonnegative(count - 1)
    carry = Carry(name, init, runs=runs)
    written = Carries(trips=count if isinstance(count, int) else None)
    updated = more = None
    while updated is None or more is None:
        with (scope := written.region(f"body of {name}")).running():
            counter = scope.parameter(Spec((), INT64), weak=True)
            counter.node.polynomial = values
            given = carry.parameters(scope)
            written.enter(scope)
            new, y = step(counter, given)
            outputs, structure = traced_leaves(y, f"the y of {name}")
            outputs = obeying_modes(outputs)
            updated = carry.accept(scope, new)
        more = written.accept(scope)
    first, updated = len(updated), updated + more
    stacks = [
        _empty([sizes.as_size(upper), *(_hoisted(s, scope) for s in y.shape)], y) for y in outputs
    ]
    with scope.entered():
        for stack, output in zip(stacks, outputs, strict=True):
            row = _row(stack, upper - 1 - counter if reverse else counter)
            updated.append(layout.write_box(scope.parameter(stack.spec), row, output))

    def build(body: Emitter, bounds: list[Any], inits: list[Expr]) -> Sequence[Any]:
        def iteration(i: Expr, carries: list[Expr]) -> list[Expr]:
            if checkpoint:
                CheckpointLoop().emit()
            return like_carries(body(i.astype(types.integer(64)), *carries), carries, specs)

        inits = [conform(x, type_of(spec)) for x, spec in zip(inits, specs, strict=True)]
        return list(control.for_op([*indices(bounds), 1], inits, iteration).results)

    inits = carry.initial()
    specs = [*(x.spec for x in inits), *written.specs, *(stack.spec for stack in stacks)]
    inits += [*written.initial, *stacks]
    results = record_many(build, scope.body(updated), [lower, upper], inits, like=specs)
    last = len(results) - len(stacks)
    written.publish(scope, results[first:last], count, runs=runs)
    return carry.final(results[:first]), structure.unflatten(results[last:])


def _empty(shape: Sequence[Size], model: Tracer) -> Tracer:
    dtype = model.dtype

    def build(sizes: list[Any]) -> Expr:
        return tensors.empty(indices(sizes), element_type(dtype))

    return record(build, shape, like=Spec(shape, dtype))


def _hoisted(size: Size, scope: Inner) -> Size:
    """A size from the body of a loop, computed in front of it."""
    if not isinstance(size, Tracer) or not scope.owns(size):
        return size
    alone = scope.apart([size])
    if alone is None:
        raise BadValue("the y of scan must have the same shape at every step; pad it to one shape")
    outside = Tracer(record(lambda body: body(), alone, like=size.spec).node, weak=True)
    outside.node.polynomial = size._node.polynomial
    return outside


def while_loop(cond_fun: Callable[[C], Any], body_fun: Callable[[C], C], init_val: C) -> C:
    """Runs `carry = body_fun(carry)` while `cond_fun(carry)`, and returns the carry.

    It is differentiable in reverse mode too. The body may update the carry in place.
    """
    if state.scope is None:
        value = private_copy(init_val)
        while cond_fun(value):
            value = private_copy(body_fun(value), value)
        return value
    carry, written = Carry("while_loop", init_val), Carries()
    updated = more = None
    while updated is None or more is None:
        with (step := written.region("body of while_loop")).running():
            given = carry.parameters(step)
            written.enter(step)
            updated = carry.accept(step, call(body_fun, given))
        more = written.accept(step)
    with (test := Region("condition of while_loop")).running():
        given = carry.parameters(
            test, "the carry in the condition of while_loop; update it in the body"
        )
        written.enter(test)
        with (asking := Region(test.name)).running():
            going_on = _predicate(call(cond_fun, given), "while_loop")
        if asking.shared_writes():
            raise BadWrite(
                "the condition of while_loop cannot write outside itself; do that in the body"
            )
        going_on = record(lambda body: body(), asking.body([going_on]), like=going_on.spec)

    def build(test: Emitter, step: Emitter, inits: list[Expr]) -> list[Expr]:
        return control.while_loop(
            [conform(x, type_of(spec)) for x, spec in zip(inits, specs, strict=True)],
            lambda carries: (test(*carries)[0], carries),
            lambda carries: like_carries(step(*carries), carries, specs),
        )

    inits = carry.initial()
    specs = [*(x.spec for x in inits), *written.specs]
    bodies = test.body([going_on]), step.body(updated + more)
    results = record_many(build, *bodies, inits + written.initial, like=specs)
    written.publish(step, results[len(inits) :], None, runs=False)
    return carry.final(results[: len(inits)])  # type: ignore[no-any-return]


def _predicate(value: Any, name: str) -> Tracer:
    predicate = traced_leaf(value, f"the condition of {name}")
    if predicate.shape:
        raise BadType(
            f"the condition of {name} must be a scalar, got {predicate.spec}; "
            "reduce it with np.any or np.all, or choose per element with np.where"
        )
    return astype(predicate, BOOL)


def cond(pred: Any, true_fun: Callable[..., C], false_fun: Callable[..., C], *operands: Any) -> C:
    """Returns `true_fun(*operands)` if `pred`, else `false_fun(*operands)`. Only one of them runs.

    Both must return the same structure, shapes and dtypes. A branch may update its operands in
    place; the caller's stay as they were.
    """
    if state.scope is None:
        if np.ndim(pred):
            raise BadType(f"the condition of cond must be a scalar, got shape {np.shape(pred)}")
        return _taken(true_fun if pred else false_fun, operands)
    predicate = _predicate(pred, "cond")
    if (taken := known(predicate)) is not None:  # the other branch may not even be in bounds
        return _taken(true_fun if taken else false_fun, operands)
    arms = then, otherwise = Region("branch of cond"), Region("branch of cond")
    with then.running():
        left, structure = traced_leaves(
            call(true_fun, *private_copy(operands)), "the result of cond"
        )
    with otherwise.running():
        returned = call(false_fun, *private_copy(operands))
        leaves = trees.leaves_like(structure, returned, "the result of false_fun, like true_fun's,")
        right = [traced_leaf(leaf, "the result of cond") for leaf in leaves]
    pairs, writes = list(zip(left, right, strict=True)), Merge(arms)
    specs = [_merged(a, b, then.outer_spec(a), otherwise.outer_spec(b)) for a, b in pairs]
    for arm, results, outputs in zip(arms, (left, right), writes.outputs, strict=True):
        with arm.entered():
            outputs += [astype(x, spec.dtype) for x, spec in zip(results, specs, strict=True)]
    found = record_branch(predicate, arms, writes.outputs, writes.specs + specs)
    writes.publish(found[: len(writes.specs)])
    results = found[len(writes.specs) :]
    for result, (a, b) in zip(results, pairs, strict=True):
        result.weak = a.weak and b.weak
    return structure.unflatten(results)  # type: ignore[no-any-return]


def _taken(branch: Callable[..., C], operands: Sequence[Any]) -> C:
    operands = private_copy(operands)
    result: C = call(branch, *operands)
    return private_copy(result, operands)


def _merged(a: Tracer, b: Tracer, first: Spec, second: Spec) -> Spec:
    """The type of a result of `cond`, from those of its branches."""
    dtype = result_type(a, b)
    clash = a.ndim != b.ndim or any(
        isinstance(m, int) and isinstance(n, int) and m != n
        for m, n in zip(a.shape, b.shape, strict=True)
    )
    if clash or any(not x.weak and x.dtype != dtype for x in (a, b)):
        raise BadType(f"the branches of cond must return one type, got {a.spec} and {b.spec}")
    shape: list[Any] = [
        m if m is not None and n is not None and sizes.same_size(m, n) else None
        for m, n in zip(first.shape, second.shape, strict=True)
    ]
    return Spec(shape, dtype)
