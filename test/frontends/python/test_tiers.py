"""What cannot be compiled is unrolled, or traced at each call, and still gives Python's result."""

import subprocess
import sys
import time
import traceback
import types
import warnings

import numpy as np
import pytest

import pullback

X = np.array([0.5, 1.5, 2.0])


def grows(x, steps=9):
    for _ in range(steps):
        x = np.append(x, np.sin(x[-1]))
    return x.sum() if x[0] > 0 else 0.0


def test_a_report_lists_each_loop_and_branch():
    report = pullback.report(pullback.grad(grows), X)
    first = grows.__code__.co_firstlineno
    found = [(t.place.line - first, t.construct, t.tier) for t in report.tiers]
    assert found == [(1, "loop", "unrolled"), (3, "branch", "compiled")]
    assert "`x` is float64(3,) on one path, and float64(4,) on another" in str(report)


def test_unrolling_has_a_limit():
    with pytest.raises(pullback.Error, match=r"`x` is .*PULLBACK_MAX_UNROLLED_OPS") as caught:
        pullback.grad(grows)(X, 10**7)
    assert caught.value.place.line == grows.__code__.co_firstlineno + 1


LONG_LOOP = """
import numpy as np, pullback
def decay(rate):
    y = 1.0
    for _ in range(10**6):
        y -= 1e-6 * rate * y
    return y

print(round(pullback.jit(pullback.grad(decay))(1.0), 3))
"""


def test_unrolling_has_a_limit_without_source(monkeypatch):
    monkeypatch.setenv("PULLBACK_MAX_UNROLLED_OPS", "1000")
    with pytest.raises(pullback.Error, match=r"`decay` has no source.*MAX_UNROLLED_OPS"):
        exec(LONG_LOOP, {})


NEW_PYTHON = pytest.mark.skipif(sys.version_info < (3, 13), reason="the prompt keeps no source")


@pytest.mark.parametrize("flags", [["-c", LONG_LOOP, "a"], pytest.param(["-i"], marks=NEW_PYTHON)])
def test_source_is_found_outside_files(flags):
    done = subprocess.run([sys.executable, *flags], input=LONG_LOOP, capture_output=True, text=True)
    assert done.stdout == "-0.368\n", done.stderr


def by_the_clock(x):
    return x.sum() * (time.time() > 0)


def test_the_slow_tier_warns_once_with_the_line_and_the_reason():
    compiled = pullback.jit(pullback.grad(by_the_clock))
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert compiled(X).tolist() == compiled(X).tolist() == [1, 1, 1]
    [warning] = caught
    assert "`time` may have effects" in str(warning.message)
    assert (warning.filename, warning.lineno) == (
        __file__,
        by_the_clock.__code__.co_firstlineno + 1,
    )
    with pytest.raises(pullback.Error, match="`time` may have effects"):
        pullback.jit(by_the_clock, strict=True)(X)


@pytest.mark.filterwarnings("ignore")
def test_integers_stay_exact():
    def factorial(x, n):
        product = 1
        for k in range(1, n + 1):
            product *= k
        return x * product

    compiled = pullback.jit(pullback.grad(factorial))
    assert [compiled(1.0, n) for n in (5, 25)] == [120, pytest.approx(1.5511210043330986e25)]


def test_a_traceback_has_the_users_lines():
    def f(x):
        for i in range(9):
            x = x + {}[i % 1 == 2]
        return x

    with pytest.raises(KeyError) as caught:
        pullback.jit(f)(X)
    last = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__][-1]
    assert (last.name, last.line) == ("f", "x = x + {}[i % 1 == 2]")


def test_a_function_without_source_is_compiled_and_sees_changes(traces):
    model = types.SimpleNamespace(gain=2.0)
    names = {"np": np, "model": model}
    exec("def f(x):\n out = np.zeros(2)\n out[0] = x[1] * model.gain\n return out.sum()", names)
    compiled = pullback.jit(pullback.grad(names["f"]), strict=True)
    assert (compiled(X)[1], compiled(X)[1], len(traces)) == (2, 2, 1)
    model.gain = 3.0
    assert compiled(X)[1] == 3


def test_source_that_was_edited_since_the_import_is_not_trusted(tmp_path, monkeypatch):
    (path := tmp_path / "edited.py").write_text("def f(x):\n    return x * 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    f = __import__("edited").f
    del sys.modules["edited"]
    path.write_text("def f(x):\n    return x * 33\n")
    assert pullback.grad(f)(1.0) == 2


def test_nothing_global_is_patched():
    seen = []
    before = np.zeros, range, print
    pullback.grad(lambda x: pullback.hook(x, lambda _: seen.append((np.zeros, range, print))))(1.0)
    assert seen == [before]
