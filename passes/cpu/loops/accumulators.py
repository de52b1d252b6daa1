"""Combining the terms of a reduction, in registers and into memory."""

from pullback.passes.cpu.formulas.reductions import neutral
from pullback.passes.cpu.loops.statements import Store
from pullback.passes.cpu.loops.vectors import VectorWriter, across_lanes, lanes_of, wide
from pullback.passes.ir.expr import Expr, apply, constant, fma, is_nan, select


def empty_accumulator(store: Store, lanes: int) -> Expr:
    return constant(_neutral(store), wide(store.value.type, lanes))


def add_term(writer: VectorWriter, store: Store, so_far: Expr) -> Expr:
    """An accumulator after the terms at the writer's position."""
    term, lanes = store.value, lanes_of(so_far)
    fits = writer.varies(store.target) or writer.count == lanes
    if fits and store.is_fusable_with(term) and term not in writer.known:
        return fma(*map(writer.vector, term.args), so_far)
    return _combine(store, so_far, terms_of(writer, store, lanes))


def terms_of(writer: VectorWriter, store: Store, lanes: int) -> Expr:
    """The terms at the writer's position, such that none is counted twice."""
    terms = writer.vector(store.value)
    return terms if writer.varies(store.target) else writer.once_each(terms, lanes, _neutral(store))


def flush(writer: VectorWriter, store: Store, value: Expr) -> None:
    """Combines `value` into the memory of a reduction's target."""
    place, total = store.target, total_of(writer, store, value)
    writer.store(place, _combine(store, writer.fetch(place), total.astype(place.type)))


def total_of(writer: VectorWriter, store: Store, accumulator: Expr) -> Expr:
    """An accumulator, with the lanes that share a target combined."""
    assert store.combiner
    return accumulator if writer.varies(store.target) else across_lanes(store.combiner, accumulator)


def _neutral(store: Store) -> int | float:
    assert store.combiner
    return neutral(store.combiner, store.value.type)


def _combine(store: Store, so_far: Expr, term: Expr) -> Expr:
    assert store.combiner
    # A third of the instructions of the op itself, which also orders the two zeros.
    if store.combiner in ("arith.maximumf", "arith.minimumf"):
        better = term > so_far if store.combiner == "arith.maximumf" else term < so_far
        return select(is_nan(term), term, select(better, term, so_far))
    return apply(store.combiner, so_far, term)
