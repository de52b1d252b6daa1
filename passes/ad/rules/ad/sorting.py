"""`ad.argsort`, as a bottom-up merge sort."""

from mlir import ir

from pullback.dialect.composites import Argsort
from pullback.passes.ad.engine.batch import Batch
from pullback.passes.ad.engine.registry import batch, lowering
from pullback.passes.analysis.shapes import bit_length, dim, product, shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir import types
from pullback.passes.ir.control import Values, for_op, repeat
from pullback.passes.ir.expr import Expr, Size, as_index, exprs, is_nan, minimum, select
from pullback.passes.ir.slices import cast


def _ordered_bits(x: Expr) -> Expr:
    """An integer that sorts as `x` does, with NaN last and the two zeros equal."""
    if not types.is_float(x.type):
        return x.astype(types.integer(64))
    largest = 2 ** (types.width(x.type) - 1) - 1
    magnitude = abs(x).bitcast(types.integer(types.width(x.type)))
    return select(is_nan(x), largest, select(x < 0, -magnitude, magnitude)).astype(
        types.integer(64)
    )


def _merge(columns: Values, merged: Values, start: Expr, middle: Expr, stop: Expr) -> Values:
    """Merges two adjacent runs by the keys in the first of `columns`, without branching."""

    def step(k: Expr, carries: list[Expr]) -> Values:
        left, *filled = carries
        right = middle + k - left
        first, second = (tensors.extract(columns[0], [minimum(i, stop - 1)]) for i in (left, right))
        takes_left = (right >= stop) | ((left < middle) & (first <= second))
        source = select(takes_left, left, right)
        moved = (tensors.extract(column, [source]) for column in columns)
        written = (tensors.insert(x, to, [k]) for x, to in zip(moved, filled, strict=True))
        return [left + as_index(takes_left), *written]

    return exprs(for_op((start, stop, 1), [start, *merged], step).results)[1:]


def _merge_pass(columns: list[Expr], rows: Size, length: Size, width: Expr) -> Values:
    """Doubles the `width` of the sorted runs, in each of the rows that lie end to end."""

    def merge_row(row: Expr, merged: Values) -> Values:
        first, end = row * length, (row + 1) * length

        def merge_runs(start: Expr, merged: Values) -> Values:
            middle = minimum(start + width, end)
            return _merge(columns, merged, start, middle, minimum(middle + width, end))

        return exprs(for_op((first, end, 2 * width), merged, merge_runs).results)

    return repeat(rows, [tensors.empty([dim(x, 0)], x.element) for x in columns], merge_row)


@lowering(Argsort)
def lower(op: Argsort) -> Values:
    word, sizes = types.integer(64), shape(op.keys)
    keys = arrays.elementwise(_ordered_bits, op.keys, element=word)
    positions = arrays.tabulate(sizes, word, lambda *at: at[-1].astype(word))
    rows, length = product(sizes[:-1]), sizes[-1]
    _, order = repeat(
        bit_length(length - 1),
        [tensors.flatten(keys), tensors.flatten(positions)],
        lambda level, columns: _merge_pass(columns, rows, length, as_index(1) << level),
    )
    return [cast(tensors.reshape(order, sizes), *op.infer())]


@batch(Argsort)
def lanes(ctx: Batch, op: ir.Operation) -> Values:
    return [Argsort(ctx[op.operands[0]]).emit().result]
