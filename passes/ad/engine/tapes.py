"""Carries saved values from a loop or branch to its adjoint.

A tape is an ordinary tensor, written by insert and read by extract, so a higher derivative
needs no rule for it. It has a row for each iteration if their number and shape are known, and
is a stack otherwise.
"""

import functools
import operator
from collections.abc import Iterable, Sequence

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.errors import Unsupported
from pullback.dialect.value import Value
from pullback.passes.ad.engine import stacks
from pullback.passes.ad.engine.program import Workspace
from pullback.passes.ad.engine.residuals import (
    Plan,
    move_size_queries,
    plan_residuals,
    restore,
    substitute,
)
from pullback.passes.ad.engine.stacks import GrowingTape
from pullback.passes.ad.engine.sweeps import Reversed, ReversedBranch, ReversedLoop
from pullback.passes.analysis.shapes import shape
from pullback.passes.builders import tensors
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Loop
from pullback.passes.ir.expr import Expr, Size, as_index, check, constant, exprs, maximum
from pullback.passes.ir.surgery import Extension, hoist
from pullback.passes.ir.walk import (
    after,
    ancestors,
    at_start,
    before,
    blocks,
    body,
    ops,
    producer,
    terminator,
    users,
)
from pullback.passes.normalize.dce import erase_unused

_LARGE = 256  # bytes: a branch in a loop saves a larger tensor only when it is taken


def connect(pairs: Sequence[Reversed], program: Workspace) -> None:
    """Gives each adjoint, innermost first, a legal way to the primal values that it uses."""
    sweep = _Sweep(program, [pair.primal for pair in pairs if isinstance(pair, ReversedLoop)])
    for pair in pairs:
        if isinstance(pair, ReversedLoop):
            count, tapes = len(pair.primal.results), _LoopTapes(sweep, pair)
            tapes.connect()
            sweep.tapes.update(exprs((loop := tapes.primal.close()).results)[count:])
            if tapes.outer is None:
                stacks.count_ahead(loop, sweep.stacks, program.effects)
        else:
            _connect_branch(sweep, pair)
    for stack in sweep.stacks:
        stack.close()


class _Sweep:
    """What the loops and branches of one sweep know of each other."""

    def __init__(self, program: Workspace, loops: list[ir.Operation]) -> None:
        self.program, self.loops = program, loops
        self.stacks: list[GrowingTape] = []
        self.tapes: set[Value] = set()  # the results that loops have gained

    def loop_around(self, op: ir.Operation) -> ir.Operation | None:
        return next((parent for parent in ancestors(op) if parent in self.loops), None)

    def new_stack(self, values: Sequence[Value], op: ir.Operation) -> GrowingTape:
        with before(op):
            self.stacks.append(GrowingTape(values, self.program.tape_budget))
        return self.stacks[-1]

    def plan(self, block: ir.Block, backward: ir.Block, known: Sequence[Value] = ()) -> Plan:
        effects = self.program.effects
        unused = [op for op in ops(backward)[2 * len(known) : -1] if not len(op.regions)]
        erase_unused(unused, effects)
        defined = {*block.arguments, *(result for op in ops(block) for result in op.results)}
        move_size_queries(block, defined, ops(backward))
        tapes = self.tapes if known else ()
        plan = plan_residuals(block, ops(block)[:-1], ops(backward), effects, set(known), tapes)
        for value in plan.saved:
            if not types.is_number(value.type):
                raise Unsupported.at(
                    producer(value) or block.owner.operation,
                    f"cannot save a value of type {value.type} for the backward pass; "
                    "compute it outside the loop or branch",
                )
        return plan

    def pass_stacks_through(
        self, primal: Extension, backward: ir.Block, known: Sequence[Value] = ()
    ) -> Plan:
        """Does so with each inner stack that the plan would save, and returns a plan without."""
        while True:
            plan = self.plan(primal.block, backward, known)
            saved = set(plan.saved)
            inner = [stack for stack in self.stacks if not saved.isdisjoint(stack.ends[:-1])]
            if not inner:
                return plan
            for stack in inner:
                hoist(stack.inits, primal.op, lambda _: True)
                ends = stack.ends
                with primal.carrying(stack.inits) as state:
                    if primal.op.name in traits.LOOP:
                        for init, carry in zip(stack.inits, state, strict=True):
                            init.replace_all_uses_with(carry)
                    state[:] = ends
                substitute(Mapping().bind(ends[:-1], state[:-1]), ops(backward))
                with after(primal.op):
                    stack.end_with(state)


def _hoist_sizes(sizes: Iterable[Size], op: ir.Operation) -> bool:
    dynamic = [size for size in sizes if not isinstance(size, int)]
    return hoist(dynamic, op, lambda moved: moved.name in traits.SIZE_ARITHMETIC)


def _clamped(sizes: Sequence[Size]) -> list[Size]:
    """A size that was hoisted out of code that does not run may be negative."""

    def is_safe(size: Size) -> bool:
        return isinstance(size, int) or producer(size, "tensor.dim") is not None

    return [size if is_safe(size) else maximum(size, 0) for size in sizes]


def _push_point(value: Value, block: ir.Block) -> ir.Operation:
    """A value is saved before its next reader, which may overwrite it in place."""
    last = terminator(block)
    readers = [op for op in users(value) if op.name not in traits.SIZE_QUERY]
    for user in readers if types.is_tensor(value.type) else ():
        around = (op for op in (user, *ancestors(user)) if op.parent is not None)
        reader = next((op for op in around if op.block == block), last)
        last = reader if reader.is_before_in_block(last) else last
    return last


def _stack_each(sweep: _Sweep, primal: Extension, values: Iterable[Value]) -> Mapping:
    """Pushes tensors whose sizes may be any, and pops them at the insertion point.

    Those pops use primal positions and sizes, so that the next plan saves or recomputes them.
    """
    popped, shapes = Mapping(), {}
    for value in values:
        with before(_push_point(value, primal.block)):
            shapes[value] = shape(value)
    for value, sizes in shapes.items():
        stack = sweep.new_stack([value], primal.op)
        with primal.carrying(stack.inits) as state, before(_push_point(value, primal.block)):
            buffer, position = state
            end = position + as_index(stacks.length_of(value, sizes))
            (buffer,) = stack.reserve([buffer], end)
            state[:] = stacks.push(value, sizes, buffer, position), end
        with after(primal.op):
            stack.end_with(state)
        popped[value] = stacks.pop(value, sizes, state[0], position)
    return popped


def _connect_branch(sweep: _Sweep, pair: ReversedBranch) -> None:
    op, is_repeated = pair.primal, sweep.loop_around(pair.primal) is not None
    for region, backward in enumerate(blocks(pair.adjoint)):
        primal = Extension(op, region)
        plan = sweep.pass_stacks_through(primal, backward)
        while large := [value for value in plan.saved if is_repeated and _is_large(value)]:
            contents = ops(backward)
            with before(contents[0]):
                restore(plan, _stack_each(sweep, primal, large), contents)
            plan = sweep.plan(primal.block, backward)
        results: list[Expr] = []
        if plan.saved:
            fillers = [_filler(value, primal.block, primal.op) for value in plan.saved]
            with primal.carrying(fillers) as results:
                results[:] = exprs(plan.saved)
        contents = ops(backward)
        with before(contents[0]):
            restore(plan, Mapping().bind(plan.saved, results), contents)
        op = primal.close()


def _is_large(value: Value) -> bool:
    return not stacks.is_static(value) or stacks.bytes_of(shape(value), value) > _LARGE


def _filler(value: Value, arm: ir.Block, branch: ir.Operation) -> Expr:
    """What the other arms yield in place of a saved value."""
    with before(terminator(arm)):
        sizes = shape(value)
    outside = _hoist_sizes(sizes, branch)
    with before(branch):
        if not types.is_tensor(value.type):
            return constant(0, value.type)
        if not outside:
            sizes = [size if isinstance(size, int) else as_index(0) for size in sizes]
        return tensors.empty(_clamped(sizes), types.element(value.type))


class _LoopTapes:
    def __init__(self, sweep: _Sweep, pair: ReversedLoop) -> None:
        self.sweep, self.primal, self.count = sweep, Extension(pair.primal, -1), pair.count
        self.backward = body(pair.adjoint)
        self.outer, self.is_counted = sweep.loop_around(pair.primal), pair.primal.name == "scf.for"
        sweep.loops.remove(pair.primal)
        # Where the primal loop and its adjoint have the number of the iteration.
        self.adjoint_row = pair.iteration
        if self.is_counted:
            self.induction = Loop(pair.primal).induction
            with at_start(self.primal.block):
                self.row = Loop(pair.primal).iteration()
        else:
            self.induction = self.row = self._count_iterations()

    def _count_iterations(self) -> Expr:
        with before(self.primal.op):
            zero = as_index(0)
        with self.primal.carrying([zero]) as state, before(terminator(self.primal.block)):
            (row,) = state
            state[0] += 1
        assert isinstance(self.count, Expr)
        self._placeholder = self.count.owner.operation
        self._placeholder.operands[0] = state[0]
        return row

    def connect(self) -> None:
        sweep, known = self.sweep, [self.induction]
        plan = sweep.pass_stacks_through(self.primal, self.backward, known)
        while ragged := [value for value, sizes in self._shapes(plan).items() if sizes is None]:
            contents = self._backward_ops()
            with before(contents[0]):
                popped = _stack_each(sweep, self.primal, ragged)
                restore(plan, popped, contents)
            plan = sweep.plan(self.primal.block, self.backward, known)
        shapes = {value: sizes for value, sizes in self._shapes(plan).items() if sizes is not None}
        rows = {value: sizes for value, sizes in shapes.items() if self._has_fixed_size(sizes)}
        stacked = [value for value in shapes if value not in rows]
        groups = [
            [*filter(stacks.is_static, stacked)],
            *([x] for x in stacked if not stacks.is_static(x)),
        ]
        contents = self._backward_ops()
        with before(contents[0]):
            mapping = self._in_rows(rows)
            for group in filter(None, groups):
                mapping |= self._on_stack({value: shapes[value] for value in group})
            at = Loop(self.primal.op).induction_at if self.is_counted else Expr
            mapping[self.induction] = at(self.adjoint_row)
            restore(plan, mapping, contents)

    def _backward_ops(self) -> list[ir.Operation]:
        contents = ops(self.backward)
        return contents[contents.index(self.adjoint_row.owner.operation) + 1 :]

    def _shapes(self, plan: Plan) -> dict[Value, list[Size] | None]:
        """The sizes of each saved value, in front of the loop; or None if they change."""
        with before(terminator(self.primal.block)):
            shapes = {value: shape(value) for value in plan.saved}
        op = self.primal.op
        return {x: sizes if _hoist_sizes(sizes, op) else None for x, sizes in shapes.items()}

    def _has_fixed_size(self, sizes: Sequence[Size]) -> bool:
        outer = self.outer
        return self.is_counted and (outer is None or _hoist_sizes([self.count, *sizes], outer))

    def _in_rows(self, shapes: dict[Value, list[Size]]) -> Mapping:
        if not shapes:
            return Mapping()
        with before(self.primal.op):
            slots = {value: [self.count, *_clamped(sizes)] for value, sizes in shapes.items()}
            self._keep_to_budget(slots)
            inits = [tensors.empty(sizes, types.element(x.type)) for x, sizes in slots.items()]
        with self.primal.carrying(inits) as tapes:
            for k, (value, sizes) in enumerate(shapes.items()):
                with before(_push_point(value, self.primal.block)):
                    tapes[k] = stacks.write_row(value, sizes, tapes[k], self.row)
        pairs = zip(shapes.items(), tapes, strict=True)
        return Mapping(
            {x: stacks.read_row(x, sizes, tape, self.adjoint_row) for (x, sizes), tape in pairs}
        )

    def _keep_to_budget(self, tapes: dict[Value, list[Size]]) -> None:
        if (budget := self.sweep.program.tape_budget) is None:
            return
        static = sum(stacks.bytes_of(sizes, value) for value, sizes in tapes.items())
        if static <= budget and all(isinstance(n, int) for sizes in tapes.values() for n in sizes):
            return
        totals = (
            functools.reduce(
                operator.mul,
                (as_index(size).astype(types.f64()) for size in sizes),
                constant(stacks.bytes_of([], value), types.f64()),
            )
            for value, sizes in tapes.items()
        )
        message = f"the tape of this loop takes more than {budget:,} bytes"
        check(functools.reduce(operator.add, totals) <= budget, message, "memory")

    def _on_stack(self, shapes: dict[Value, list[Size]]) -> Mapping:
        """For values whose entries have one length, so that a position follows from the row."""
        stack = self.sweep.new_stack([*shapes], self.primal.op)
        *buffers, base = stack.inits
        with before(self.primal.op):
            length = as_index(stacks.length_of(*next((x, _clamped(n)) for x, n in shapes.items())))
            if self.is_counted:
                buffers = stack.reserve(buffers, base + as_index(self.count) * length)
        with self.primal.carrying(buffers) as state:
            with (
                after(self.row.owner.operation) if self.is_counted else at_start(self.primal.block)
            ):
                position = base + self.row * length
                state[:] = state if self.is_counted else stack.reserve(state, position + length)
            for k, (value, sizes) in enumerate(shapes.items()):
                with before(_push_point(value, self.primal.block)):
                    state[k] = stacks.push(value, sizes, state[k], position)
        with after(self.primal.op if self.is_counted else self._placeholder):
            stack.end_with([*state, base + as_index(self.count) * length])
        position = base + self.adjoint_row * length
        pairs = zip(shapes.items(), state, strict=True)
        return Mapping({x: stacks.pop(x, sizes, buffer, position) for (x, sizes), buffer in pairs})
