"""Lowerings to LAPACK, with the routines and layouts that NumPy uses, so that signs agree too.

LAPACK stores columns, so it gets each matrix as `matrix.T.stored()`.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence

from mlir import ir

from pullback.dialect.linear_algebra import QR, SVD, Cholesky, Eigh, OnMatrices, SlogDet, Solve
from pullback.dialect.value import Value
from pullback.passes.ad.engine.registry import lowering
from pullback.passes.ad.rules.ad.linear_algebra import small
from pullback.passes.analysis.shapes import least, same_size, shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.builders.generics import loop_index
from pullback.passes.builders.matrices import COLUMNS, ROWS, Matrix, combine, identity
from pullback.passes.builders.runtime_calls import Updated, lapack
from pullback.passes.ir import types
from pullback.passes.ir.control import Values, loop_nest
from pullback.passes.ir.expr import (
    Expr,
    Size,
    as_index,
    check,
    copysign,
    exprs,
    log,
    maximum,
    minimum,
    select,
)
from pullback.passes.ir.functions import Symbols, as_callee, call
from pullback.passes.ir.slices import Slice, cast
from pullback.passes.ir.walk import (
    after,
    ancestors,
    at_start,
    attribute,
    defining_block,
    is_used,
    producer,
    users,
)

_LU = "pullback.lu"
_LARGEST = 2**31 - 1  # LAPACK counts in C's `int`


def _routine(name: str, *arguments: str | Size | Updated) -> list[Expr]:
    """The tensors that a routine updates, and then its `info`. Its first update sets the type."""
    first = next(argument.tensor for argument in arguments if isinstance(argument, Updated))
    prefix = "d" if types.width(first.type) == 64 else "s"
    *updated, info = lapack(Symbols.here(), prefix + name, *arguments, _integers())
    info = tensors.extract(info)
    check(info >= 0, f"LAPACK's {prefix}{name} refused an argument", "linalg")
    return [*updated, info]


def _countable(*sizes: Size) -> None:
    for size in sizes:
        if not isinstance(size, int) or size > _LARGEST:
            message = "the matrix is too large for LAPACK, which counts in 32 bits"
            check(as_index(size) <= _LARGEST, message, "linalg")


def _workspace(run: Callable[..., list[Expr]], at: int, like: Expr, least: Size) -> Expr:
    """Asks a routine how much it wants. `run(tensor, work, size)` returns `work` at `at`.

    The answer may have overflowed, and then the `least` that the routine accepts has to do.
    """
    _countable(least)
    unread = _floats(like, 1).tensor
    wanted = tensors.extract(run(unread, Updated(unread), -1)[at], [0]).astype(types.f64())
    rounded_up = wanted * (1 + 2.0**-23)  # it came as a float
    return maximum(as_index(minimum(rounded_up, _LARGEST)), _stride(least))


def _integers(*sizes: Size) -> Updated:
    return Updated(tensors.empty(sizes, types.integer(32)))


def _floats(like: Expr, *sizes: Size) -> Updated:
    return Updated(tensors.empty(sizes, like.element))


def _stride(size: Size) -> Size:
    return max(size, 1) if isinstance(size, int) else maximum(size, 1)


def _for_each_matrix(
    inputs: Sequence[Expr], outputs: Sequence[Updated], build: Callable[..., Values]
) -> list[Expr]:
    """Runs `build` on each member of a batch, whose results are like `outputs`."""
    batch = Matrix(inputs[0]).batch
    if not batch:
        return exprs(build(*inputs))
    shapes = [[*batch, *shape(output.tensor)] for output in outputs]

    def step(at: list[Expr], stacks: list[Expr]) -> Values:
        positions: dict[int, Size] = dict(enumerate(at))
        results = build(*(Slice.at(positions, shape(x)).extract(x) for x in inputs))
        return [
            Slice.at(positions, sizes).insert(result, stack)
            for result, sizes, stack in zip(results, shapes, stacks, strict=True)
        ]

    elements = [types.element(output.tensor.type) for output in outputs]
    return loop_nest(batch, [*map(tensors.empty, shapes, elements)], step)


def _agreed(op: OnMatrices, a: Size, b: Size) -> Size:
    if not same_size(a, b):
        check(as_index(a).eq(b), f"{op.name}: the sizes of the matrices disagree", "shape")
    return a


def _order(op: OnMatrices) -> Size:
    _countable(*shape(op.matrix)[-2:])
    return _agreed(op, *shape(op.matrix)[-2:])


def _typed(op: OnMatrices, *results: Expr) -> Values:
    return [*map(cast, results, op.infer())]


def _being_lowered() -> ir.Operation:
    op = ir.InsertionPoint.current.ref_operation
    assert op is not None
    return op.operation


def _factorize(arguments: list[Expr]) -> Values:
    columns = Matrix(arguments[0]).T.stored()
    m, n = shape(columns)[-2:]
    n = least(m, n)  # the check that they agree may come later

    def factorize(a: Expr) -> Values:
        if isinstance(n, int) and 0 < n <= small.MAX_ORDER:
            return small.factorize(a, n)
        return _routine("getrf", n, n, Updated(a), _stride(n), _integers(n))[:2]

    return _for_each_matrix(
        [columns], [_floats(columns, *shape(columns)[-2:]), _integers(n)], factorize
    )


def _lu(matrix: Value) -> list[Expr]:
    """The factors and pivots. They are found where `matrix` is defined, for all its users."""
    for user in users(matrix):
        if user.name == "func.call" and attribute(user, _LU) is not None:
            return exprs(user.results)
    symbols, block, op = Symbols.here(), defining_block(matrix), _being_lowered()
    callee = as_callee(symbols.define(symbols.fresh(_LU), [matrix.type], _factorize))
    around = itertools.takewhile(lambda outer: outer != block.owner.operation, ancestors(op))
    if any(outer.name not in ("scf.for", "scf.while") for outer in around):
        return call(callee, [matrix])  # a branch may not need them
    with after(definition) if (definition := producer(matrix)) else at_start(block):
        results = call(callee, [matrix])
    results[0].owner.attributes[_LU] = ir.UnitAttr.get()
    return results


def _count(matrix: Matrix, test: Callable[[Expr], Expr]) -> Expr:
    """How many elements of the whole batch pass a test."""
    hits = combine(lambda x: test(x).astype(types.integer(64)), matrix, element=types.integer(64))
    return tensors.extract(arrays.total(hits.value, range(hits.value.rank)))


@lowering(Solve)
def solve(op: Solve) -> Values:
    matrix, rhs, n = Matrix.of(op.matrix), Matrix.of(op.rhs), _order(op)
    for sizes in zip([*matrix.batch, n], shape(op.rhs), strict=False):
        _agreed(op, *sizes)
    count, stride = rhs.size(COLUMNS), _stride(n)
    _countable(count)

    def general(b: Expr, lu: Expr, pivots: Expr) -> Values:
        if isinstance(n, int) and 0 < n <= small.MAX_ORDER:
            return small.solve(b, lu, pivots, n, count, transposed=op.transposed)
        form = "T" if op.transposed else "N"
        return _routine("getrs", form, n, count, lu, stride, pivots, Updated(b), stride)[:1]

    def triangular(b: Expr, a: Expr) -> Values:
        # `a` is not transposed first, so LAPACK sees the other triangle.
        form = "U" if op.triangle == "lower" else "L", "N" if op.transposed else "T", "N"
        x, info = _routine("trtrs", *form, n, count, a, stride, Updated(b), stride)
        return [arrays.elementwise(lambda found: select(info.eq(0), found, math.nan), x)]

    factors = [matrix.value] if op.triangle else _lu(op.matrix)
    if op.checked:
        zeros = _count(Matrix(factors[0]).diagonal(), lambda pivot: pivot.eq(0))
        check(zeros.eq(0), "Singular matrix", "linalg")
    inputs, outputs = [rhs.T.stored(), *factors], [_floats(rhs.value, count, n)]
    [solution] = _for_each_matrix(inputs, outputs, triangular if op.triangle else general)
    return _typed(op, Matrix(solution).T.stored())


@lowering(SlogDet)
def slogdet(op: SlogDet) -> Values:
    _order(op)
    factors, pivots = _lu(op.matrix)
    diagonal = Matrix(factors).diagonal()

    def sign(x: Expr, pivot: Expr) -> Expr:
        stays = as_index(pivot).eq(loop_index(diagonal.depth) + 1)
        unit = select(abs(x) > 0, copysign(1, x), x)
        return select(stays, unit, -unit)

    signs = combine(sign, diagonal, Matrix.of(pivots, COLUMNS)).reduce(operator.mul, 1)
    logarithms = combine(lambda x: log(abs(x)), diagonal).sum()
    return _typed(op, combine(lambda x: x + 0, signs).value, logarithms.value)  # no -0


@lowering(Cholesky)
def cholesky(op: Cholesky) -> Values:
    matrix, n = Expr(op.matrix), _order(op)

    def factorize(a: Expr) -> Values:
        factor, info = _routine("potrf", "U", n, Updated(a), _stride(n))
        check(info.eq(0), "Matrix is not positive definite", "linalg")
        return [factor]

    [factors] = _for_each_matrix([matrix], [_floats(matrix, n, n)], factorize)
    return _typed(op, Matrix(factors).where(operator.ge).value)


@lowering(Eigh)
def eigh(op: Eigh) -> Values:
    columns, n = Matrix.of(op.matrix).T.stored(), _order(op)
    with_vectors = is_used(_being_lowered().results[1])
    steps = 5 * n + 3
    form = "V" if with_vectors else "N", "U" if op.upper else "L"

    def syevd(a: Expr, *work: Size | Updated) -> list[Expr]:
        workspace = *work, _integers(steps), steps
        return _routine("syevd", *form, n, Updated(a), _stride(n), _floats(a, n), *workspace)

    work = _workspace(syevd, 2, columns, (2 * n * n + 4 * n if with_vectors else 0) + 2 * n + 1)

    def factorize(a: Expr) -> Values:
        found = syevd(a, _floats(a, work), work)
        check(found[-1].eq(0), "Eigenvalues did not converge", "linalg")
        return found[:2]

    outputs = [_floats(columns, n, n), _floats(columns, n)]
    vectors, values = _for_each_matrix([columns], outputs, factorize)
    return _typed(op, values, Matrix(vectors).T.stored())


@lowering(QR)
def qr(op: QR) -> Values:
    columns, (m, n) = Matrix.of(op.matrix).T.stored(), shape(op.matrix)[-2:]
    rank, stride, element = least(m, n), _stride(m), columns.element
    width = m if op.full else rank
    _countable(m, n)

    def geqrf(a: Expr, *work: Size | Updated) -> list[Expr]:
        return _routine("geqrf", m, n, Updated(a), stride, _floats(a, rank), *work)

    def orgqr(q: Expr, *work: Size | Updated, scales: Expr | None = None) -> list[Expr]:
        scales = q if scales is None else scales  # a query reads neither
        return _routine("orgqr", m, width, rank, Updated(q), stride, scales, *work)

    def reflect(a: Expr) -> Values:
        return geqrf(a, _floats(a, work), work)[:2]

    def multiply_out(packed: Expr, scales: Expr) -> Values:
        start = Matrix(tensors.full([width, m], 0, element))
        q = start.with_part(ROWS, Matrix(packed).part(ROWS, rank)).value
        return orgqr(q, _floats(q, work), work, scales=scales)[:1]

    work = _workspace(geqrf, 2, columns, n)
    packed = _for_each_matrix([columns], [_floats(columns, n, m), _floats(columns, rank)], reflect)
    q = tensors.empty([*Matrix(columns).batch, width, m], element)
    if is_used(_being_lowered().results[0]):
        work = _workspace(orgqr, 1, columns, width)
        [q] = _for_each_matrix(packed, [_floats(columns, width, m)], multiply_out)
    r = Matrix(packed[0]).T.part(ROWS, rank).where(operator.le)
    return _typed(op, Matrix(q).T.stored(), r.value)


@lowering(SVD)
def svd(op: SVD) -> Values:
    matrix, (m, n), results = Matrix.of(op.matrix), shape(op.matrix)[-2:], _being_lowered().results
    rank, with_vectors = least(m, n), is_used(results[0]) or is_used(results[2])
    left, right = (m, n) if op.full else (rank, rank)
    _countable(m, n)
    form = "N" if not with_vectors else "A" if op.full else "S"
    # LAPACK may never return from an infinity.
    finite = _count(matrix, lambda x: ~(abs(x) < math.inf)).eq(0)
    check(finite, "SVD did not converge: the matrix is not finite", "linalg")

    def gesdd(a: Expr, *work: Size | Updated, bases: Sequence[Expr] = ()) -> list[Expr]:
        u, vh = map(Updated, bases or (a, a))  # a query writes to neither
        outputs = _floats(a, rank), u, _stride(m), vh, _stride(right)
        workspace = *work, _integers(8 * rank)
        return _routine("gesdd", form, m, n, Updated(a), _stride(m), *outputs, *workspace)

    work = _workspace(gesdd, 4, matrix.value, (4 * rank * rank if with_vectors else 0) + 8 * rank)

    def factorize(a: Expr) -> Values:
        # LAPACK leaves the vectors of an empty matrix as they are.
        bases = [identity(s, a.element).value for s in ([left, m], [n, right])]
        found = gesdd(a, _floats(a, work), work, bases=bases)
        check(found[-1].eq(0), "SVD did not converge", "linalg")
        return found[1:4]

    outputs = [_floats(matrix.value, *sizes) for sizes in ([rank], [left, m], [n, right])]
    s, u, vh = _for_each_matrix([matrix.T.stored()], outputs, factorize)
    return _typed(op, Matrix(u).T.stored(), s, Matrix(vh).T.stored())
