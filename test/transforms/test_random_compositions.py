"""Random nestings of every transform, against the same text run by NumPy and finite differences.

`python test/transforms/test_random_compositions.py FIRST LAST` tries more seeds.
"""

import random
import sys

import numpy as np
import pytest

import pullback
import pullback.numpy as pnp

# Each form gives a vector of three. `{a}` and `{b}` are vectors, `{k}` is a small integer, and
# `{e}` is a vector that may also use the vector `{v}` and, if the form binds it, the integer `{i}`.
ARITHMETIC = [
    "np.sin({a})",
    "({a} * np.tanh({b}))",
    "({a} - 0.3 * {b}[::-1])",
    "(M @ {a})",
    "({a} * np.mean({b}))",
    "(np.array({a})[{k} % 3] * np.cos({b}))",
    "np.where({k} > 1, {a}, {b})",
    "overwrite(np.array({a}), {b}, {k})",
    "hook({a}, ignore)",
    "sine({a})",
    "embedding(np.array([{k} % 3, 0, 0]), np.outer({a}, {b}))[:, 1]",
]
NESTING = [
    "jit(lambda {v}: {e})({a})",
    "checkpoint(lambda {v}: {e})({a})",
    "vmap(lambda {v}, {i}: {e})(np.stack([{a}, {b}]), np.array([{k}, 2])).mean(0)",
    "(vmap(lambda {v}: {e}, 1, 1)(np.outer({a}, C)) @ C)",
    "cond({k} % 2 == 0, lambda {v}: {e}, lambda {v}: {v} * {b}, {a})",
    "fori_loop(0, {k}, lambda {i}, {v}: np.sin({e}), {a})",
    "fori_loop(0, 3, lambda {i}, {v}: overwrite({v}, {e}, {i}), {a})",
    "fori_loop(1, {k} + 2, lambda {i}, {v}: np.tanh({e}), {a}, checkpoint=True)",
    "scan(lambda {v}, {i}: (np.sin({e}), {v}), {a}, np.arange(2), reverse=True)[1].sum(0)",
    "scan(lambda c, {v}: (np.sin(c * {e}), None), {a}, np.stack([{b}, C]))[0]",
    "repeat(while_loop, {k}, lambda {v}: np.sin({e}), {a})",
]
DERIVATIVES = [
    "grad(lambda {v}: {e} @ C)({a})",
    "jvp(lambda {v}: {e}, ({a},), ({b},))[1]",
    "vjp(lambda {v}: {e}, {a})[1]({b})[0]",
    "vmap(vjp(lambda {v}: {e}, {a})[1])(np.stack([{b}, C]))[0].sum(0)",
    "(jacrev(lambda {v}: {e})({a}) @ C)",
    "(C @ jacfwd(lambda {v}: {e})({a}))",
    "grad(lambda {v}: {e} @ W, None, weights=W)({a})",
]


def expression(choices, size, order, vectors, integers):
    """Text with about `size` forms, in which derivatives nest at most `order` deep."""
    if size <= 0:
        return choices.choice([*vectors, *vectors[-1:] * 3, "W.value", "C"])
    form = choices.choice(ARITHMETIC + NESTING + DERIVATIVES * 2 * (order > 0))
    v, i = f"v{len(vectors)}", f"i{len(integers)}"
    inner = max(size - 1 - choices.randrange(2), 0) if "{e}" in form else 0
    first = choices.randint(0, size - 1 - inner)
    within = [*vectors, v], [*integers, i] if "{i}" in form else integers
    return form.format(
        a=expression(choices, first, order, vectors, integers),
        b=expression(choices, size - 1 - inner - first, order, vectors, integers),
        e=f"({expression(choices, inner, order - (form in DERIVATIVES), *within)} * np.cos({v}))",
        k=choices.choice(integers),
        v=v,
        i=i,
    )


def overwrite(a, b, k):
    tail = a[1:]
    a[k % 3] = np.sin(a[0] * b[1])
    tail *= np.cos(b[:2])
    return a


def repeat(while_loop, count, step, start):
    """A loop whose length depends on a float."""
    return while_loop(lambda c: c[0] > 0.3, lambda c: (c[0] / 2, step(c[1])), (count / 2, start))[1]


class Sine(pullback.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return np.sin(x)

    @staticmethod
    def backward(ctx, derivative):
        return derivative * np.cos(*ctx.saved_tensors)

    jvp = backward


class Reference:
    """The transforms, as loops and differences."""

    np, sine = np, np.sin

    def jit(f):
        return f

    checkpoint = jit

    def hook(y, _):
        return y

    def embedding(at, table):
        return table[at]

    def cond(holds, then, otherwise, x):
        return then(x) if holds else otherwise(x)

    def while_loop(holds, step, carry):
        while holds(carry):
            carry = step(carry)
        return carry

    def fori_loop(lower, upper, step, carry, checkpoint=False):
        for i in range(lower, upper):
            carry = step(i, np.array(carry))
        return carry

    def scan(step, carry, xs, reverse=False):
        ys = [None] * len(xs)
        for i in range(len(xs))[:: -1 if reverse else 1]:
            carry, ys[i] = step(carry, xs[i])
        return carry, np.array(ys)

    def vmap(f, in_axis=0, out_axis=0):
        def mapped(*arrays):
            lanes = [*map(f, *(np.moveaxis(x, in_axis, 0) for x in arrays))]
            return np.stack(lanes, 1 if isinstance(lanes[0], tuple) else out_axis)

        return mapped

    def jvp(f, primals, tangents, h=1e-3):
        at = [f(primals[0] + step * h * tangents[0]) for step in (-2, -1, 1, 2)]
        return None, (at[0] - 8 * at[1] + 8 * at[2] - at[3]) / (12 * h)

    def jacfwd(f):
        return lambda x: np.stack([Reference.jvp(f, [x], [e])[1] for e in np.eye(3)], -1)

    jacrev = jacfwd

    def vjp(f, x):
        jacobian = Reference.jacfwd(f)(x)
        return None, lambda seed: (seed @ jacobian,)

    def grad(f, argnums=0, weights=None):
        def for_weights(x):
            def at(value):
                weights.value = value
                return f(x)

            gradient = Reference.jacfwd(at)(original := weights.value)
            weights.value = original
            return gradient

        return Reference.jacfwd(f) if weights is None else for_weights


def check(seed):
    choices, numbers = random.Random(seed), np.random.default_rng(seed)
    text = "lambda x, y, n: " + expression(choices, choices.randint(3, 8), 2, ["y", "x"], ["n"])
    shared = {"overwrite": overwrite, "repeat": repeat, "ignore": lambda _: None}
    shared |= {"M": numbers.uniform(-1, 1, (3, 3)), "C": numbers.uniform(-1, 1, 3)}
    weight = shared["W"] = pullback.Parameter(np.zeros(3))
    transforms = {name: getattr(pullback, name) for name in pullback.__all__ if name in text}
    ours = eval(text, shared | transforms | {"np": pnp, "sine": Sine.apply})
    theirs = eval(text, shared | dict(vars(Reference)))
    way = choices.choice(["eager", "jit", "dynamic"])
    if way != "eager":
        ours = pullback.jit(ours, dynamic_axes={"x": 0, "y": 0} if way == "dynamic" else None)
    for n in (choices.randrange(4), 2):  # nothing of the first call may stick
        x, y, weight.value = numbers.uniform(-1, 1, (3, 3))
        got, expected = ours(x, y, n), theirs(x, y, n)
        np.testing.assert_allclose(got, expected, 1e-5, 1e-6, err_msg=f"{way}, n={n}: {text}")


@pytest.mark.parametrize("seed", range(12))
def test_a_random_composition_agrees_with_numpy(seed):
    check(seed)


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:])):
        print(number, flush=True)
        check(number)
