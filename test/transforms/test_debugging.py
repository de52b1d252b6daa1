"""Finding a NaN, a wrong derivative, and the cause of a long wait."""

import inspect
import io
import time

import numpy as np
import pytest

import pullback
from pullback.cli import run
from pullback.compiler import background


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(k for k, line in enumerate(lines) if text in line)


def masked_then_real(x, w):
    harmless = np.where(x > 0, np.sqrt(x), 0)
    for _ in range(20):
        harmless = np.tanh(harmless @ w)
    harmful = np.log(x + 2.5)
    return np.sum(np.exp((harmless + harmful) @ w))


WAYS = {
    "jit": pullback.jit,
    "grad": pullback.grad,
    "jit of grad": lambda f: pullback.jit(pullback.grad(f)),
    "vjp": lambda f: lambda *x: pullback.vjp(f, *x),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_first_nan_that_reaches_the_result_is_named(way, dtype):
    f, w = WAYS[way](masked_then_real), np.eye(3, dtype=dtype)
    good, bad = np.array([[1, -1, 2], [1, -1, -3]], dtype)
    f(bad, w), f(bad, w), f(bad, w)
    with pullback.debug_nans():
        f(good, w)
        with pytest.raises(FloatingPointError, match=r"forward pass: log\(-0.5\)") as raised:
            f(bad, w)
    assert isinstance(raised.value, pullback.Error)
    assert raised.value.place.line == line_of(masked_then_real, "np.log")
    f(bad, w)


def at_a_pole(x):
    root = np.sqrt(x)
    return np.sum(np.cos(root))


def two_infinities(x):
    return np.sum(np.sqrt(x) - np.cbrt(2 * x))


@pytest.mark.parametrize(("f", "cause"), [(at_a_pole, "only a limit"), (two_infinities, "inf")])
def test_a_nan_of_the_backward_pass(f, cause):
    with (
        pullback.debug_nans(),
        pytest.raises(FloatingPointError, match=f"backward pass.*{cause}") as raised,
    ):
        pullback.jit(pullback.grad(f))(np.arange(3.0))
    assert raised.value.place.line == line_of(f, "np.sqrt")


def test_a_nan_that_was_given_is_blamed_and_effects_happen_once(capsys):
    @pullback.jit
    def f(x):
        print("called")
        return x + 1

    with pullback.debug_nans(), pytest.raises(FloatingPointError, match="in an argument"):
        f(np.array([1, np.nan]))
    assert capsys.readouterr().out == "called\n"


def test_loaded_code_and_the_shell(tmp_path, capfd):
    path = tmp_path / "f.mlir"
    path.write_text(
        "func.func @f(%x: f64) -> f64 {\n  %y = arith.divf %x, %x : f64\n  return %y : f64\n}"
    )
    f = pullback.load(path)["f"]
    assert np.isnan([f(0.0) for _ in range(20)]).all()
    with (
        pullback.debug_nans(),
        pytest.raises(FloatingPointError, match=r"f.mlir:2.*divf\(0.0, 0.0"),
    ):
        f(0.0)
    assert run.main([str(path), "--input", "0", "--debug-nans"]) == 1
    assert "f.mlir:2" in capfd.readouterr().err


@pytest.mark.parametrize("mode", ["fwd", "rev"])
def test_check_grads_names_the_worst_element(mode):
    def f(scale, parts):
        return scale * np.sum(np.sin(parts["w"])) + 3 * pullback.stop_gradient(parts["w"])[2, 1]

    message = r"argument 1\['w'\]\[2, 1\] is 2, but finite differences give (5|4.9999)"
    with pytest.raises(AssertionError, match=message):
        pullback.check_grads(f, (2.0, {"w": np.zeros((4, 5))}), modes=mode)


def test_check_grads_first_compares_values():
    rng = np.random.default_rng(0)
    with pytest.raises(AssertionError, match="but the plain one gives"):
        pullback.check_grads(lambda x: x * rng.normal(), (1.0,))


def test_a_long_compile_shows_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setattr(background, "_PATIENCE_SECONDS", 0)
    with background.showing_progress("compiling @f"):
        while not terminal.getvalue():
            time.sleep(0.01)
    assert terminal.getvalue().startswith("\rpullback: compiling @f, ")
    assert terminal.getvalue().endswith("\r\x1b[K")
