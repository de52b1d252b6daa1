"""Random Python, with nested loops, early exits, aliases and effects, against Python itself.

`PULLBACK_RANDOM_PROGRAMS` and `PULLBACK_RANDOM_SEED` make the run longer, or another one.
"""

import contextlib
import io
import linecache
import math
import os
import random
import types
import warnings

import numpy as np
import pytest

import pullback

COUNT = int(os.environ.get("PULLBACK_RANDOM_PROGRAMS", "40"))
SEED = int(os.environ.get("PULLBACK_RANDOM_SEED", "0"))
SIZE = 6
PRELUDE = f"""
def halve(array, at):
    array[at] *= 0.5
    return array

def f(x, out):
    s, t, n = x[0], 0.25, 1
    a, b, items, state = x * 0.5, np.zeros({SIZE}), [x[1]], {{0: x[2]}}
    c = a
"""
RESULT = "s + t + n + a.sum() + 2 * b[1] + c[2] + sum(items) + state[0]"


class Writer:
    """Writes statements whose values stay small, and whose indices stay in bounds."""

    def __init__(self, seed):
        self.pick = (rng := random.Random(seed)).choice
        self.rng, self.counters, self.depth = rng, [], 0

    def fill(self, *templates):
        parts = {"I": self.index, "E": self.number, "C": self.test, "A": self.array}
        parts["S"] = lambda: self.pick(["s", "t", "state[0]", "world.level"])
        first, *rest = self.pick(templates).split("$")
        return first + "".join(parts[piece[0]]() + piece[1:] for piece in rest)

    def array(self):
        return self.pick("abc")

    def index(self):
        counter = self.pick([*self.counters, *self.counters, "n", str(self.rng.randrange(SIZE))])
        return self.pick(
            [f"({counter}) % {SIZE}", f"({counter} + 2) % {SIZE}", f"-1 - {counter} % 3"]
        )

    def number(self):
        if self.rng.random() < 0.6:
            return self.fill(
                "$S", "x[$I]", "$A[$I]", "out[$I]", "items[-1]", "0.3", "world.data[$I]"
            )
        return self.fill(
            *("math.sin($E)", "np.tanh($E + $E)", "np.cos($E * $E)", "min($E, $E + 0.013)"),
            *("($E if $C else $E)", "$A[: $I].sum() / 6", "rng.uniform()", "float($E)"),
            "sum(v * 0.1 for v in $A if v > 0.11)",
        )

    def test(self):
        if self.rng.random() < 0.75:
            return self.fill("$E > 0.2171", "$E < 0.4133", "$I == 2", "n % 2", "len(items) > 3")
        return self.fill("($C and $C)", "($C or $C)", "(not $C)", "0.013 < $E < 0.617")

    def simple(self):
        return self.fill(
            *(
                "$S = $E",
                "$S = $S * 0.5 + $E / 4",
                "$S += $E / 16",
                "n = (n * 3 + 1) % 7",
                "n += 1",
            ),
            *("$A[$I] = $E", "$A[$I] += $E / 16", "out[$I] = $E", "$A *= 0.9", "halve($A, $I)"),
            *("$A = np.tanh($A + $E)", "a, b = b, a", "c = $A", "c = $A[::-1]", "$A[1:] = $A[:-1]"),
            *("items.append($E / 8)", "world.log.append($E)", "world.calls += 1"),
            "print(f'{$E + 7:.5f}', n)",
        )

    def block(self, budget, most=3):
        lines = []
        for _ in range(self.rng.randint(1, most)):
            lines += self.statement(budget) if most > 1 else self.loop(budget)
        return ["    " + line for line in lines]

    def statement(self, budget):
        kind = self.rng.random()
        if budget == 0 or kind < 0.4:
            return [self.simple()]
        if kind < 0.52:
            exits = ["break", "continue"] * 3 * bool(self.counters)
            exit = self.fill(*exits, f"return {RESULT}", "raise KeyError(n)")
            return [f"if {self.test()}:", f"    {exit}"]
        if kind < 0.7:
            rest = ["else:", *self.block(budget - 1)] if self.rng.random() < 0.5 else []
            return [f"if {self.test()}:", *self.block(budget - 1), *rest]
        return self.loop(budget)

    def loop(self, budget):
        self.depth += 1
        i = f"i{self.depth}"
        header = self.fill(
            *(f"for {i} in {items}:" for items in ("range(3)", "range(7)", "range($I + 2)")),
            *(f"for {i} in reversed(range(1, 12, 2)):", f"for {i}, t in enumerate($A):"),
            *(f"for {i}, _ in zip(range(5), x):", f"{i} = 0\nwhile {i} < 6 and $C:\n    {i} += 1"),
        )
        self.counters.append(i)
        body = self.block(budget - 1)
        self.counters.pop()
        rest = ["else:", "    " + self.simple()] if self.rng.random() < 0.15 else []
        return [*header.split("\n"), *body, *rest]


def source_of(seed):
    writer = Writer(seed)
    lines = [
        *writer.block(3 if seed % 5 == 0 else 2, most=1),
        *writer.block(1, most=2),
        f"    return {RESULT}",
    ]
    return PRELUDE + "\n".join(lines) + "\n"


def observe(seed, wrap, points):
    """All that can be seen of some calls, in a world of their own."""
    name, text = f"<program {seed}>", source_of(seed)
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    world = types.SimpleNamespace(level=0.5, calls=0, log=[], data=np.linspace(0.1, 0.7, SIZE))
    names = {"np": np, "math": math, "world": world, "rng": np.random.default_rng(seed)}
    exec(compile(text, name, "exec"), names)
    function, out, results = wrap(names["f"]), np.zeros(SIZE), []
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for x in points:
            try:
                results.append(function(x.copy(), out))
            except KeyError as error:
                results.append(repr(error))
            world.data = world.data[::-1].copy()
    numbers = [*out, world.level, world.calls, len(world.log), *world.log, names["rng"].random()]
    return results, numbers, printed.getvalue()


WAYS = {
    "jit": lambda f: pullback.jit(lambda *args: (f(*args), None)),
    "grad": pullback.value_and_grad,
    "jit of grad": lambda f: pullback.jit(pullback.value_and_grad(f)),
    "jit of jvp": lambda f: pullback.jit(
        lambda x, out: pullback.jvp(lambda x: f(x, out), [x], [x])
    ),
}


def check(seed, way):
    points = np.random.default_rng(seed).uniform(-0.2, 0.9, (2, SIZE))
    with warnings.catch_warnings(action="ignore"):
        found, numbers, printed = observe(seed, WAYS[way], points)
    expected, *effects = observe(seed, lambda f: f, points)
    values = [result if isinstance(result, str) else result[0] for result in found]
    assert values == pytest.approx(expected, abs=1e-9)
    assert (numbers, printed) == (pytest.approx(effects[0], abs=1e-9), effects[1])
    if not isinstance(found[0], str) and way != "jit":
        [ahead], [behind] = (
            observe(seed, lambda f: f, points[:1] * h)[0] for h in (1 + 1e-7, 1 - 1e-7)
        )
        slope = found[0][1] if "jvp" in way else found[0][1] @ points[0]
        assert slope == pytest.approx((ahead - behind) / 2e-7, rel=1e-4, abs=1e-5)


RAISE_AMONG_EFFECTS = [4170, 7015, 7707]


@pytest.mark.parametrize("seed", [*range(SEED, SEED + COUNT), *RAISE_AMONG_EFFECTS])
def test_a_program_does_what_python_does(seed):
    try:
        check(seed, [*WAYS][seed % len(WAYS)])
    except BaseException as error:
        error.add_note(source_of(seed))
        raise
