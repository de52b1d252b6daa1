"""Python that compiled code calls: pure callbacks, effects, and functions that cannot be traced."""

import copy
import math
from decimal import Decimal

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import pullback
from pullback.trace.callbacks import call_python
from pullback.trace.graph import Spec
from pullback.trace.state import state

X = np.array([0.5, 1.0, 1.5])


def opaque_gamma(x, **options):
    return pullback.pure_callback(np.vectorize(math.gamma), x, x, **options)


def test_a_pure_callback_gets_and_returns_nestings():
    def split(pair, *, scale, label):
        assert (type(pair[0]), type(pair[1]), label) == (np.ndarray, np.uint8, "kept")
        return {"sum": float(pair[0].sum() * scale), "next": pair[1] + np.uint8(1)}

    def f(x, k):
        like = {"sum": np.float32(0), "next": k}
        return pullback.pure_callback(split, like, (x, k), scale=2, label="kept")

    assert pullback.jit(f)(X, np.uint8(200)) == f(X, np.uint8(200)) == {"sum": 6, "next": 201}


def test_results_may_have_dynamic_sizes_and_copies_keep_the_callback():
    f = pullback.jit(lambda x: pullback.pure_callback(np.sort, x, -x), dynamic_axes={0: [0]})
    assert [f(X[:n]).tolist() for n in (0, 2)] == [[], [-1, -0.5]]
    assert copy.deepcopy(f.lower(X))(X).tolist() == [-1.5, -1, -0.5]


@pytest.mark.parametrize(
    ("method", "shapes"),
    [(None, [((), ())] * 3), ("expand_dims", [((3,), (1,))]), ("broadcast_all", [((3,), (3,))])],
)
def test_vmap_methods(method, shapes):
    seen = []

    def add(x, y):
        seen.append((np.shape(x), np.shape(y)))
        return x + y

    f = pullback.vmap(lambda x: pullback.pure_callback(add, x, x, 2.0, vmap_method=method))
    assert f(X).tolist() == [2.5, 3, 3.5]
    assert seen == shapes


@pytest.mark.parametrize("transform", [pullback.jacrev, pullback.jacfwd])
def test_a_derivative_may_pass_a_pure_callback_but_not_reach_it(transform):
    with pytest.raises(pullback.Error, match=r"test_callbacks.py:\d+: cannot differentiate a pure"):
        transform(opaque_gamma)(X)
    found = transform(lambda x: x * opaque_gamma(pullback.stop_gradient(x)))(X)
    np.testing.assert_allclose(found, np.diag(opaque_gamma(X)))


@pytest.mark.parametrize(
    ("callback", "error", "message"),
    [
        (lambda x: x[:2], ValueError, "shape"),
        (lambda x: x.astype("f4"), TypeError, "float64 as declared, got float32"),
        (lambda x: None, TypeError, "float64 as declared"),
        (lambda x: {}["key"], KeyError, "key"),
    ],
)
def test_what_goes_wrong_reaches_the_caller(callback, error, message):
    with pytest.raises(error, match=message):
        pullback.jit(lambda x: pullback.pure_callback(callback, x, x))(X)


class World:
    """Draws that count up, and a log of every effect."""

    def __init__(self):
        self.log = []

    def _draw(self, shape):
        self.log.append("draw")
        return np.full(shape, 1 + len(self.log) / 16)

    def draw(self, *shape):
        if state.scope is None:
            return self._draw(shape)
        return call_python(self._draw, [shape], like=Spec(shape, np.dtype(float)))

    def note(self, x):
        def write(x):
            self.log.append(round(float(np.sum(x)), 3))

        return write(x) if state.scope is None else call_python(write, [x])


def straight(world, x):
    world.draw()
    world.note(x)
    return np.sum(np.sin(x * world.draw(3)) * world.draw())


def step(world, x):
    world.note(x)
    return x + np.sin(x) ** 2 * world.draw(3)


def counted(world, x, **options):
    def body(i, x):
        return pullback.cond(i % 2 == 0, lambda x: step(world, x), lambda x: x * 1.1, x)

    return np.sum(pullback.fori_loop(0, 7, body, x, **options))


def checkpointed_loop(world, x):
    return counted(world, x, checkpoint=True)


def checkpointed(world, x):
    return np.sum(pullback.checkpoint(lambda x: step(world, step(world, x)))(x) ** 2)


def until(world, x):
    return np.sum(
        pullback.while_loop(lambda x: x[0] * world.draw() < 4, lambda x: step(world, x), x)
    )


def nested(world, x):
    return pullback.fori_loop(0, 2, lambda i, total: total + until(world, x * (i + 1)), 0.0)


def custom(world, x):
    class Noisy(pullback.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.noise = world.draw(3)
            return x * ctx.noise

        @staticmethod
        def backward(ctx, d):
            return d * ctx.noise

    return np.sum(pullback.while_loop(lambda x: x[0] < 1, Noisy.apply, x))


def by_vjp(f):
    def gradient(x):
        back = pullback.vjp(f, x)[1]
        return back(0.25)[0] + back(0.75)[0]

    return gradient


def slopes(program, x):
    steps = 1e-6 * np.eye(3)
    return [(program(World(), x + h) - program(World(), x - h)) / 2e-6 for h in steps]


@pytest.mark.parametrize(
    ("program", "transform"),
    [
        *[(p, pullback.grad) for p in (straight, counted, checkpointed, checkpointed_loop, nested)],
        (custom, pullback.grad),
        (straight, by_vjp),
        (until, pullback.jacrev),
        (counted, pullback.jacfwd),
    ],
)
def test_effects_happen_once_and_in_order_under_a_derivative(program, transform):
    plain, world = World(), World()
    program(plain, X)
    gradient = pullback.jit(transform(lambda x: program(world, x)))
    for _ in range(2):
        world.log.clear()
        np.testing.assert_allclose(gradient(X), slopes(program, X), rtol=1e-5, atol=1e-7)
        assert world.log == plain.log


def test_effects_under_a_second_derivative():
    plain, world = World(), World()
    until(plain, X)
    found = pullback.hessian(lambda x: until(world, x))(X)
    assert world.log == plain.log
    ahead, behind = (np.array(slopes(until, X + h)) for h in (1e-4, -1e-4))
    np.testing.assert_allclose(np.diag(found), (ahead - behind) / 2e-4, rtol=1e-3, atol=1e-4)


def test_each_lane_has_its_own_effects():
    plain, world, batch = World(), World(), np.stack([X, 2 * X])
    expected = [straight(plain, x) for x in batch]
    np.testing.assert_allclose(pullback.vmap(lambda x: straight(world, x))(batch), expected)
    assert world.log == plain.log


def test_an_effect_happens_once_though_its_value_is_converted():
    world, plain = World(), World()
    assert pullback.grad(lambda x: x * float(world.draw()))(1.0) == plain.draw()
    assert world.log == plain.log


class Solve(pullback.Function):
    """Solves (diag(d) + a shift) x = b, with one factorization for both passes."""

    factorizations = 0

    @staticmethod
    def forward(ctx, d, b):
        Solve.factorizations += 1
        matrix = scipy.sparse.csc_array(np.diag(np.asarray(d)) + np.eye(3, k=1) / 8)
        ctx.lu = scipy.sparse.linalg.splu(matrix)
        ctx.save_for_backward(x := ctx.lu.solve(np.asarray(b)))
        return x

    @staticmethod
    def backward(ctx, cotangent):
        adjoint = ctx.lu.solve(np.asarray(cotangent), "T")
        return -adjoint * ctx.saved_tensors[0], adjoint


@pytest.mark.parametrize(("steps", "factorizations"), [(3, 3), (70, 76)])
def test_a_function_that_cannot_be_traced_runs_in_a_loop(steps, factorizations):
    def loss(d, solve):
        return np.sum(pullback.fori_loop(0, steps, lambda i, x: solve(d, np.tanh(x)), X))

    def dense(d, b):
        return np.linalg.solve(np.diag(d) + np.eye(3, k=1) / 8, b)

    gradient = pullback.jit(pullback.grad(lambda d: loss(d, Solve.apply)))
    np.testing.assert_allclose(gradient(X), pullback.grad(loss)(X, dense), atol=1e-12)
    gradient(X), gradient(X)  # after which the count is no longer compiled in
    Solve.factorizations = 0
    gradient(X)
    assert Solve.factorizations == factorizations


class Sine(pullback.Function):
    @staticmethod
    def forward(ctx, x, unused):
        ctx.save_for_backward(x)
        return np.sin(x)

    @staticmethod
    def backward(ctx, d):
        return d * np.array([math.cos(Decimal(x)) for x in ctx.saved_tensors[0].tolist()]), None


def test_only_the_backward_may_be_untraceable():
    gradient = pullback.grad(lambda x, y: Sine.apply(x, y).sum(), argnums=(0, 1))
    found = pullback.vmap(gradient)(np.stack([X, 2 * X]), np.ones(2))
    np.testing.assert_allclose(found[0], np.cos([X, 2 * X]))
    assert found[1].tolist() == [0, 0]
    with pytest.raises(pullback.Error, match="cannot differentiate a pure_callback"):
        pullback.jit(pullback.jacrev(lambda x: gradient(x, 1.0)[0]))(X)


def test_an_untraceable_function_needs_no_jit():
    found = pullback.grad(lambda b: Solve.apply(X, b).sum())(X)
    np.testing.assert_allclose(found, np.linalg.solve((np.diag(X) + np.eye(3, k=1) / 8).T, [1] * 3))
