"""Embeddings against a model in NumPy, and their sparse gradients."""

import itertools
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback
from pullback import SparseRows, embedding, embedding_renorm, grad, jit, vmap

TABLE = np.array([[3.0, 4.0], [0.3, 0.4], [-6.0, 8.0], [1.0, 0.0], [9.0, 9.0]])
AT = np.array([[2, 0, 2], [1, 2, 3]])
SEED = np.arange(1.0, 13.0).reshape(2, 3, 2)


def renormed(table, max_norm, norm_type):
    norms = np.linalg.norm(table, norm_type, axis=1, keepdims=True)
    return np.where(norms > max_norm, table * max_norm / (norms + 1e-7), table)


def gradient(at, seed, padding_idx=None, scale_grad_by_freq=False):
    rows = np.zeros_like(TABLE)
    np.add.at(rows, at, seed)
    if scale_grad_by_freq:
        rows /= np.maximum(np.bincount(at.ravel(), minlength=5), 1)[:, None]
    if padding_idx is not None:
        rows[padding_idx] = 0
    return rows


def test_every_combination_of_options_in_both_modes():
    norms = [(None, 2.0), (1.0, 2.0), (5.0, 1.0), (2.0, np.inf)]
    kinds = [(False, False), (True, False), (False, True)]
    cases = [(p, *n, *k) for p, n, k in itertools.product([None, -3], norms, kinds)]

    def case(at, table, options):
        value, pull = pullback.vjp(lambda t: embedding(at, t, *options), table)
        tangent = pullback.jvp(lambda t: embedding(at, t, *options), (table,), (table,))[1]
        return value, pull(SEED)[0], tangent

    found = jit(lambda at, table: [case(at, table, options) for options in cases])(AT, TABLE)
    for (padding, max_norm, p, by_freq, sparse), (value, rows, tangent) in zip(
        cases, found, strict=True
    ):
        assert_allclose(value, (TABLE if max_norm is None else renormed(TABLE, max_norm, p))[AT])
        assert isinstance(rows, SparseRows) == sparse
        if sparse:
            assert len(rows.indices) == (6 if padding is None else 3)
            rows = rows.to_dense()
        assert_allclose(rows, gradient(AT, SEED, padding, by_freq))
        assert_allclose(np.vdot(tangent, SEED), np.vdot(TABLE, rows))


def test_indices_of_any_rank_and_layout():
    for at in (np.int32(3), AT.T[::-1].astype("i4"), np.zeros((0, 2), int), [1, 1], []):
        assert_allclose(embedding(at, TABLE), TABLE[np.array(at, int)], strict=True)


def test_renorm_returns_the_updated_table():
    table = TABLE.copy()
    expected = np.vstack([renormed(TABLE, 1.0, 2)[:4], TABLE[4:]])
    assert_allclose(embedding_renorm(AT, table, 1.0), expected)
    assert_allclose(table, TABLE)


def test_several_lookups_stay_sparse_and_a_dense_use_does_not():
    table = pullback.Parameter(TABLE)

    def lookup(at):
        return np.sum(embedding(at, table, padding_idx=1, sparse=True) ** 2)

    def several(at):
        looped = pullback.scan(lambda total, row: (total + lookup(row), None), 0.0, at)[0]
        chosen = pullback.cond(at[0, 0] > 0, lookup, lambda at: 0.0, at)
        constant = np.sum(pullback.stop_gradient(table) ** 2)
        return lookup(at) + looped + chosen + np.sum(vmap(lookup)(at)) + constant

    def mixed(at):
        return lookup(at) + np.sum(table)

    rows, dense = jit(lambda at: [grad(f, None, weights=table)(at) for f in (several, mixed)])(AT)
    once = gradient(AT, 2 * TABLE[AT], 1)
    assert (rows.shape, 1 in rows.indices) == ((5, 2), False)
    assert_allclose(rows.to_dense(), 4 * once)
    assert_allclose(dense, once + 1)


def test_vjp_on_ordinary_arrays_gives_sparse_rows():
    [rows] = pullback.vjp(lambda t: embedding(AT, t, sparse=True), TABLE)[1](SEED)
    merged = rows.coalesce()
    assert merged.indices.tolist() == [0, 1, 2, 3]
    for dense in (rows.to_dense(), merged.to_dense(), rows.to_scipy().toarray()):
        assert_allclose(dense, gradient(AT, SEED))
    nothing = SparseRows(np.zeros(0, int), np.zeros((0, 2)), (5, 2))
    assert not nothing.coalesce().to_dense().any()
    assert nothing.to_scipy().nnz == 0


def test_lookups_under_vmap_and_at_second_order():
    def cubes(table, at, **options):
        return np.sum(embedding(at, table, padding_idx=0, **options) ** 3)

    @jit
    def everything(table, at):
        return (
            vmap(lambda row: grad(cubes)(table, row, scale_grad_by_freq=True))(at),
            grad(lambda t: np.sum(grad(cubes)(t, at)))(table),
            grad(lambda t: np.sum(grad(cubes)(t, at, sparse=True).to_dense()))(table),
        )

    lanes, second, through_sparse = everything(TABLE, AT)
    assert_allclose(lanes, [gradient(row, 3 * TABLE[row] ** 2, 0, True) for row in AT])
    assert_allclose(second, gradient(AT, 6 * TABLE[AT], 0))
    assert_allclose(through_sparse, second)


def test_the_tangent_of_a_sparse_gradient_has_its_rows():
    slope = grad(lambda table: np.sum(embedding(AT, table, sparse=True) ** 2))
    _, product = pullback.jvp(slope, (TABLE,), (TABLE + 1,))
    assert_allclose(product.to_dense(), gradient(AT, 2 * (TABLE + 1)[AT]))


def sparse_sum(table, at):
    return np.sum(embedding(at, table, sparse=True))


@pytest.mark.parametrize(
    ("call", "builtin", "message"),
    [
        (lambda: embedding(np.array([0, -1]), TABLE), IndexError, "index|bounds"),
        (lambda: embedding(np.array([0, 5]), TABLE), IndexError, "index|bounds"),
        (lambda: grad(sparse_sum)(TABLE, np.array([0, 5])), IndexError, "index|bounds"),
        (lambda: grad(sparse_sum)(TABLE, np.array([0, -1])), IndexError, "index|bounds"),
        (lambda: embedding(AT, TABLE, padding_idx=5), IndexError, "padding_idx 5"),
        (lambda: embedding(AT, TABLE, padding_idx=1.0), TypeError, "must be an integer"),
        (lambda: jit(embedding)(AT, TABLE, sparse=True), TypeError, "static_argnames"),
        (lambda: embedding(TABLE, AT), TypeError, "int32 or int64"),
        (lambda: embedding(AT, TABLE[0]), TypeError, "matrix of floats"),
        (lambda: embedding(AT, TABLE, max_norm=-1), ValueError, "max_norm"),
        (lambda: embedding(AT, TABLE, scale_grad_by_freq=True, sparse=True), ValueError, "dense"),
        (lambda: grad(sparse_sum, 1)(TABLE, AT), TypeError, "dtype int64"),
        (lambda: vmap(grad(sparse_sum), (None, 0))(TABLE, AT), NotImplementedError, "sparse"),
        (
            lambda: vmap(pullback.vjp(partial(sparse_sum, at=AT), TABLE)[1])(TABLE[0]),
            NotImplementedError,
            "sparse",
        ),
        (lambda: TABLE - grad(sparse_sum)(TABLE, AT), TypeError, "to_dense"),
    ],
)
def test_misuse_is_refused(call, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        call()
    assert isinstance(caught.value, pullback.Error)
