"""Random nests of scalar loops against Python. Many can be raised, and many just miss.

`PULLBACK_RANDOM_PROGRAMS` and `PULLBACK_RANDOM_SEED` make the run longer, or another one.
"""

import linecache
import os
import random
import re

import numpy as np
import pytest

import pullback

COUNT = int(os.environ.get("PULLBACK_RANDOM_PROGRAMS", "30"))
SEED = int(os.environ.get("PULLBACK_RANDOM_SEED", "0"))
SIZE = 44
PROGRAM = """
def f(x, n, picks):
    a, b, u, v, s = x[0].copy(), x[1].copy(), x[2, 0].copy(), x[2, 1].copy(), x[2, 2, 0]
{}
    return np.sum(np.sin(a) * x[1] + np.cos(b)) + np.sin(u) @ np.cos(v + 1) + np.sin(s)
"""


class Writer:
    def __init__(self, seed):
        self.rng, self.lines, self.counters, self.scalars = random.Random(seed), [], [], ["s"]
        self.written = self.rng.sample("abuv", self.rng.choice([1, 1, 2]))
        self.loop(1)

    def index(self, k):
        i, j = (self.rng.choice(self.counters) for _ in range(2))
        plain = self.counters[k % len(self.counters)]
        others = [i, f"{i} + 1", f"{i} - 1", f"2 * {i}", f"{i} + {j}", f"20 + {i} - {j}"]
        others += [f"21 - {i}", "0", "n", f"picks[{i}]", f"({i} + 5) % 20"]
        return plain if self.rng.random() < 0.7 else self.rng.choice(others)

    def element(self, names):
        name = self.rng.choice(names)
        return f"{name}[{', '.join(map(self.index, range(1 + (name in 'ab'))))}]"

    def value(self, depth=0):
        if depth < 2 and self.rng.random() < 0.6:
            form = self.rng.choice(["{} * {}", "({} - {})", "np.sin({} + {})", "0.3 * {} * {}"])
            return form.format(self.value(depth + 1), self.value(depth + 1))
        unwritten = [name for name in "abuv" if name not in self.written]
        leaves = [self.element(unwritten)] * 6 + [self.element("abuv"), f"0.1 * {self.counters[0]}"]
        return self.rng.choice(leaves + self.scalars[1:] * 3)

    def say(self, depth, line):
        self.lines.append("    " * depth + line)

    def loop(self, depth):
        bounds = ["20", "20", "1, 19", "n", "1, n", "1, 20, 2", "19, 0, -1", "n - 18"]
        bounds += [form.format(i) for i in self.counters for form in ("{}", "{} + 1, 20")]
        self.say(depth, f"for i{depth} in range({self.rng.choice(bounds)}):")
        self.counters.append(f"i{depth}")
        self.block(depth + 1)
        self.counters.pop()

    def block(self, depth):
        known = len(self.scalars)
        for _ in range(self.rng.choice([1, 1, 2, 3]) if depth < 4 else 1):
            self.statement(depth)
        del self.scalars[known:]

    def statement(self, depth):
        kind, may_nest = self.rng.random(), len(self.counters) < 3 and depth < 5
        if kind < 0.25 and may_nest:
            self.loop(depth)
        elif kind < 0.35 and may_nest:
            name = f"t{len(self.lines)}"
            self.say(depth, f"{name} = {self.value()}")
            self.say(depth, f"for k in range({self.rng.choice(['20', 'n', self.counters[-1]])}):")
            self.counters.append("k")
            self.say(depth + 1, f"{name} += 0.1 * {self.value()}")
            self.counters.pop()
            self.scalars.append(name)
        elif kind < 0.48 and depth < 5:
            test = self.rng.choice([self.element("abuv") + " > 0", f"{self.counters[-1]} > 3"])
            for line in [f"if {test}:", "else:"][: self.rng.choice([1, 2])]:
                self.say(depth, line)
                self.block(depth + 1)
        elif kind < 0.55:
            self.say(depth, f"t{len(self.lines)} = {self.element(self.written)}")
            self.scalars.append(f"t{len(self.lines) - 1}")
        else:
            target = self.rng.choice(["s", *[self.element(self.written)] * 3])
            forms = ["{0} += 0.01 * {1}", "{0} -= 0.01 * {1}", "{0} = np.tanh({1})"]
            forms += ["{0} = np.maximum({0}, np.tanh({1}))", "{0} = {0} + 0.01 * {1} - 0.001"]
            self.say(depth, self.rng.choice(forms).format(target, self.value()))


def function_of(seed):
    source, name = PROGRAM.format("\n".join(Writer(seed).lines)), f"<nest {seed}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), names := {"np": np})
    return names["f"], source


@pytest.mark.parametrize("seed", range(SEED, SEED + COUNT))
def test_a_nest_does_what_python_does(seed):
    (f, source), rng = function_of(seed), np.random.default_rng(seed)
    print(source)
    x, direction = rng.uniform(-1, 1, (2, 3, SIZE, SIZE))
    picks = rng.integers(0, SIZE, SIZE)
    value, gradient = pullback.jit(f), pullback.jit(pullback.value_and_grad(f))
    for n in (20, 0, 3, SIZE + 1):
        try:
            expected = f(x, n, picks)
        except IndexError:
            if not re.search(r"t\d+ =", source):  # a read that nothing uses is not checked
                with pytest.raises(IndexError):
                    gradient(x, n, picks)
            continue
        found, slopes = gradient(x, n, picks)
        assert [value(x, n, picks), found] == pytest.approx([expected] * 2, rel=1e-9, abs=1e-9)
        ahead, behind = (f(x + h * direction, n, picks) for h in (1e-8, -1e-8))
        assert np.sum(slopes * direction) == pytest.approx(
            (ahead - behind) / 2e-8, rel=1e-4, abs=1e-3
        )


def test_many_of_them_are_raised():
    def loops(f, stage):
        lowered = pullback.jit(f).lower(np.ones((3, SIZE, SIZE)), 20, np.arange(SIZE))
        return lowered.ir(stage).count("scf.for")

    functions = [function_of(seed)[0] for seed in range(20)]
    assert sum(loops(f, "isolate") == 0 for f in functions) >= 6
