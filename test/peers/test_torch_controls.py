"""Modes, custom functions, hooks and embeddings, beside PyTorch's."""

import contextlib
import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.autograd import forward_ad

import pullback

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.standard_normal((7, 4))
AT = np.array([[2, 0, 2, 6], [1, 2, 4, 4]])
SEED = RANDOM.standard_normal((2, 4, 4))
MODES = [
    (contextlib.nullcontext, contextlib.nullcontext),
    (pullback.no_grad, torch.no_grad),
    (
        lambda: pullback.set_forward_grad_enabled(False),
        lambda: forward_ad._set_fwd_grad_enabled(False),
    ),
    (pullback.inference_mode, torch.inference_mode),
]


def cube(x, mode, copy):
    with mode():
        square = x * x
    return copy(square) * x


@pytest.mark.parametrize(("ours", "theirs"), MODES)
def test_modes(ours, theirs):
    x = torch.tensor(3.0, requires_grad=True)
    [gradient] = torch.autograd.grad(cube(x, theirs, torch.clone), x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.tensor(3.0), torch.tensor(1.0))
        tangent = forward_ad.unpack_dual(cube(dual, theirs, torch.clone)).tangent
    assert pullback.grad(cube)(3.0, ours, np.copy) == gradient
    assert pullback.jvp(lambda x: cube(x, ours, np.copy), (3.0,), (1.0,))[1] == tangent


@pytest.mark.parametrize(("ours", "theirs"), MODES[:3])
def test_modes_at_second_order(ours, theirs):
    """One mode of differentiation over the other, in both orders."""

    def forward(f):
        return lambda x: pullback.jvp(f, (x,), (1.0,))[1]

    def our_cube(x):
        return cube(x, ours, np.copy)

    x = torch.tensor(3.0, requires_grad=True)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.tensor(1.0))
        y = cube(dual, theirs, torch.clone)
        [of_tangent] = torch.autograd.grad(forward_ad.unpack_dual(y).tangent, x, retain_graph=True)
        [gradient] = torch.autograd.grad(y, dual)
        of_gradient = forward_ad.unpack_dual(gradient).tangent
    assert pullback.grad(forward(our_cube))(3.0) == of_tangent
    assert forward(pullback.grad(our_cube))(3.0) == of_gradient


def skewed(base, exp):
    """A function whose rule is not its derivative, and which saves an input and an output."""

    class Skewed(base):
        @staticmethod
        def forward(ctx, x, gain):
            y = exp(x)
            ctx.save_for_backward(x, y)
            ctx.gain = gain
            return y

        @staticmethod
        def backward(ctx, cotangent):
            x, y = ctx.saved_tensors
            return cotangent * ctx.gain * x * y, None

    return lambda x: Skewed.apply(x, 3) ** 2


def test_custom_functions_to_second_order():
    x = torch.tensor(0.4, dtype=torch.float64, requires_grad=True)
    [first] = torch.autograd.grad(
        skewed(torch.autograd.Function, torch.exp)(x), x, create_graph=True
    )
    [second] = torch.autograd.grad(first, x)
    ours = pullback.value_and_grad(pullback.grad(skewed(pullback.Function, np.exp)))(0.4)
    assert_allclose(ours, [first.item(), second.item()])


def test_hooks_in_a_loop():
    ours, theirs = [], []

    def step(_, c):
        c = pullback.hook(c * 1.5, lambda d: ours.append(d) or d / 3)
        return c * np.sin(c)

    c = x = torch.tensor(TABLE[0], requires_grad=True)
    for _ in range(3):
        c = c * 1.5
        c.register_hook(lambda d: theirs.append(d.numpy()) or d / 3)
        c = c * torch.sin(c)
    c.sum().backward()
    gradient = pullback.grad(lambda x: np.sum(pullback.fori_loop(0, 3, step, x)))(TABLE[0])
    assert_allclose(gradient, x.grad)
    assert_allclose(ours, theirs)


@pytest.mark.parametrize(
    ("padding_idx", "norm", "by_freq", "sparse", "dtypes"),
    [
        case
        for case in itertools.product(
            [None, 2, -1],
            [(None, 2.0), (1.5, 2.0), (2.5, 1.0), (1.0, np.inf), (1.2, 3.5)],
            [False, True],
            [False, True],
            [("f8", "i8"), ("f4", "i4")],
        )
        if not (case[2] and case[3])
    ],
)
def test_embedding(padding_idx, norm, by_freq, sparse, dtypes):
    table, seed, at = TABLE.astype(dtypes[0]), SEED.astype(dtypes[0]), AT.astype(dtypes[1])
    options = padding_idx, *norm, by_freq, sparse
    weight = torch.tensor(table, requires_grad=True)
    expected = torch.nn.functional.embedding(torch.tensor(at), weight, *options)
    expected.backward(torch.tensor(seed))
    value, pull = pullback.vjp(lambda table: pullback.embedding(at, table, *options), table)
    [gradient] = pull(seed)
    assert_allclose(value, expected.detach().numpy(), rtol=1e-5, strict=True)
    if sparse:
        assert_allclose(gradient.coalesce().indices, weight.grad.coalesce().indices()[0])
        gradient = gradient.to_dense()
    assert_allclose(gradient, weight.grad.to_dense().numpy(), rtol=1e-5, strict=True)
    if norm[0] is not None:  # PyTorch has changed its table
        assert_allclose(pullback.embedding_renorm(at, table, *norm), weight.detach(), rtol=1e-5)
