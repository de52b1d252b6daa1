"""Random views and writes have the effect that they have untraced, or are refused.

`python test/trace/test_random_writes.py FIRST LAST` tries more seeds.
"""

import random
import sys

import numpy as np
import pytest

import pullback
import pullback.numpy as pnp
from pullback.dialect.errors import BadWrite

# `{a}` and `{b}` are 3 x 3 arrays, and so is each of these.
ALIASES = [
    "{a}.T",
    "{a}[::-1]",
    "{a}[:, ::-1][...]",
    "{a}[None][0]",
    "{a}.copy()",
    "+{a}",
    "{a}[[2, 0, 1]]",
    "{a}.reshape(3, 3)",
    "{a}.ravel().reshape(3, 3)",
    "{a}.astype(float, copy=False)",
    "np.asarray({a})",
    "np.flip({a}, 1)",
    "np.swapaxes({a}, 0, 1)",
    "np.broadcast_to({a}[1], (3, 3))",
    "np.zeros((3, 3))",
    "np.sin({a}) * {b}",
    "stop_gradient({a}) * 0 + {b}",
    "no_grad(np.transpose)({a}) * 0 + {b}",
    "jit(lambda a: a.T)({a})",
    "checkpoint(lambda a: a.T)({a})",
    "vmap(lambda a: a)({a})",
    "jvp(lambda a: a, ({a},), ({b},))[1]",
    "vjp(lambda a: a, {a})[0]",
    "cond(n > 0, lambda a: a.T, lambda a: {b}, {a})",
    "cond(n > 0, lambda: {a}, lambda: {b})",
    "cond(True, lambda: {a}, lambda: {b})",
    "fori_loop(0, n, lambda i, a: {b}[::-1], {a})",
    "fori_loop(0, 3, lambda i, a: put(a, i, a.T[i] * {b}[n]), {a})",
    "fori_loop(0, 2, lambda i, c: (put(c[1], i, c[0][0]), c[1]), ({a}, {b}))[0]",
    "scan(lambda a, row: (put(a, n, row * a[0]), a[n]), {a}, {b})[1]",
    "Same.apply({a})",
]
WRITES = [
    "{a}[n] = {b}[0]",
    "{a}[0, n] = {b}[1, 2]",
    "{a}[1:] = {b}[:2]",
    "{a}[:, 0][::2] *= {b}[1, :2]",
    "{a} += {b}",
    "{a}[[0, 0], [1, 2]] += {b}[2, 1:]",
    "{a}[{b} > 0] = 0.5",
    "np.sin({b}, out={a})",
    "np.add.at({a}, [1, 1], {b}[0])",
    "{a}[0], {a}[1] = {b}[1], {b}[0]",
    "{a}[0, 0], {a}[1, 1] = {b}[1, 1], {b}[0, 0]",
    "for row in {a}: row *= {b}[0, 1]",
    "total = np.zeros(()); alias = total; total += {b}[0, 0]; {a}[2, 2] = alias",
    "total = {b}.sum(); alias = total; total += 1; {a}[2, 2] = alias",
]


def put(a, i, row):
    a[i] = row
    return a


class Same(pullback.Function):
    forward = backward = jvp = staticmethod(lambda ctx, x: x)


def check(seed):
    """Whether the program could be traced."""
    choices, names, lines = random.Random(seed), ["v0", "v1"], ["v0, v1 = x * 1, np.cos(x)"]
    for _ in range(7):
        a, b = choices.choices(names, range(1, len(names) + 1), k=2)
        if choices.random() < 0.5:
            lines.append(choices.choice(WRITES).format(a=a, b=b))
        else:
            names.append(f"v{len(names)}")
            lines.append(f"{names[-1]} = {choices.choice(ALIASES).format(a=a, b=b)}")
    text = "\n    ".join(["def f(x, n):", *lines, f"return np.stack([{', '.join(names)}])"])
    scope = {name: getattr(pullback, name) for name in pullback.__all__ if name in text}
    exec(text, scope := scope | {"np": pnp, "put": put, "Same": Same})
    f, n, numbers = scope["f"], choices.randrange(2), np.random.default_rng(seed)
    x, direction = numbers.uniform(-1, 1, (2, 3, 3))
    seeds = numbers.uniform(-1, 1, (len(names), 3, 3))

    def both(x, n):
        value, pull = pullback.vjp(lambda x: f(x, n), x)
        return value, np.sum(pull(seeds)[0] * direction)

    try:
        value, slope = choices.choice([both, pullback.jit(both)])(x, n)
    except BadWrite:
        return False
    np.testing.assert_allclose(value, f(x, n), atol=1e-12, err_msg=text)
    difference = (f(x + 1e-6 * direction, n) - f(x - 1e-6 * direction, n)) / 2e-6
    np.testing.assert_allclose(slope, np.sum(difference * seeds), 1e-5, 1e-6, err_msg=text)
    return True


@pytest.mark.parametrize("first", [0, 8])
def test_random_writes_agree_with_numpy(first):
    assert sum(map(check, range(first, first + 8))) >= 4


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:])):
        print(number, "agrees" if check(number) else "refused", flush=True)
