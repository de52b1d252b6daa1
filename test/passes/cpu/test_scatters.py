"""Scatter-adds that threads share, by rows or by stretches of the updates."""

import numpy as np
import pytest

import pullback
import pullback.numpy

# Rows of the table, the shape of the indices, and that of a row.
BY_ROWS = [(5000, (3000,), (200,)), (3, (10,), (40_000,)), (4000, (700, 3), (4, 50))]
BY_STRETCHES = [(100, (200_003,), ()), (50, (9001,), (33,)), (7, (3, 50_000), ())]


def scatter_add(table, rows, updates):
    sums = table.copy()
    np.add.at(sums, rows, updates)
    return sums


def problem(rows, batch, row, dtype):
    rng = np.random.default_rng(0)
    picked = np.where(rng.random(batch) < 0.3, -1, rng.integers(0, rows, batch))
    table, updates = (rng.integers(-9, 9, (*x, *row)).astype(dtype) for x in ([rows], batch))
    return table, picked, updates


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
@pytest.mark.parametrize("sizes", BY_ROWS + BY_STRETCHES)
def test_every_term_arrives_once(sizes, dtype):
    arguments = problem(*sizes, dtype)
    for axes in (None, {0: 0, 1: 0, 2: 0}):
        found = pullback.jit(scatter_add, dynamic_axes=axes, strict=True)(*arguments)
        np.testing.assert_array_equal(found, scatter_add(*arguments), strict=True)


@pytest.mark.parametrize("sizes", [BY_ROWS[0], BY_STRETCHES[0]])
def test_threads_share_it_and_meet_a_bad_index(sizes):
    table, rows, updates = problem(*sizes, "f8")
    compiled = pullback.jit(scatter_add, strict=True)
    assert "scf.forall" in compiled.lower(table, rows, updates).ir("share-rows")
    for bad in (len(table), -len(table) - 1, 2**62):
        rows[-7] = bad
        with pytest.raises(IndexError, match="out of bounds for axis 0"):
            compiled(table, rows, updates)


def test_a_loop_that_reads_another_row_stays_in_order():
    def f(table, rows):
        table = table.copy()
        for k in range(1, len(rows)):
            table[rows[k]] += 0.5 * np.sin(table[rows[k - 1]])
        return table

    table, rows, _ = problem(50, (3000,), (200,), "f8")
    compiled = pullback.jit(f, strict=True)
    assert "scf.forall" not in compiled.lower(table, rows).ir("share-rows")
    np.testing.assert_allclose(compiled(table, rows[:40]), f(table, rows[:40]), rtol=1e-9)


def test_picking_one_element_of_each_row_needs_no_wide_sums():
    def f(logits, labels):
        return np.sum(np.take_along_axis(np.exp(logits), labels[:, None], 1))

    logits, labels = np.zeros((5, 300), "f4"), np.arange(5)
    gradient = pullback.jit(pullback.grad(f), dynamic_axes={0: 0, 1: 0}, strict=True)
    assert "f64" not in gradient.lower(logits, labels).ir("fuse")
    np.testing.assert_array_equal(gradient(logits, labels), np.eye(5, 300))


@pytest.mark.parametrize("other", [0.0, 0.25, np.inf])
def test_a_sum_along_a_one_hot_row_needs_no_loop(other):
    def f(labels, weights):
        is_label = pullback.numpy.arange(300) == labels[:, None]
        return np.sum(np.where(is_label, weights[:, None], other), axis=1)

    labels, weights = np.resize([0, 299, 300, -1, 2**32, 17], 20), np.arange(20.0)
    compiled = pullback.jit(f, strict=True)
    assert '"reduction"' not in compiled.lower(labels, weights).ir("fuse")
    np.testing.assert_array_equal(compiled(labels, weights), f(labels, weights))
