"""Rules for a dialect of the user's. Each test has a process of its own, as rules are global."""

import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[3] / "examples"
MODEL, RULES = EXAMPLES / "plugin_model.mlir", EXAMPLES / "plugin_rules.py"


def run(*command, cwd=EXAMPLES):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_the_flag_loads_rules_and_the_lowering_removes_the_dialect():
    tool = Path(sys.executable).with_name("pullback-opt")
    assert "demo.softplus" in run(tool, MODEL, "--ad-vjp").stderr
    done = run(tool, MODEL, "--load-plugin", RULES, "--ad-vjp", "--ad-lower")
    assert "@main_vjp" in done.stdout, done.stderr
    assert "demo." not in done.stdout


def test_imported_rules_serve_every_transform():
    script = """if True:
    import numpy as np, plugin_rules, pullback
    f, x, w = pullback.load("plugin_model.mlir")["main"], np.array([-800, 0, 2.]), np.full(3, 0.25)
    slope = 0.75 + 0.25 * np.array([0, 0.5, 1 / (1 + np.exp(-2))])
    np.testing.assert_allclose(f(x, w), 0.75 * x + 0.25 * np.logaddexp(0, x))
    for jacobian in (pullback.jacrev, pullback.jacfwd):
        np.testing.assert_allclose(jacobian(f)(x, w), np.diag(slope))
    np.testing.assert_allclose(pullback.hessian(lambda x: f(x, w).sum())(x)[1, 1], 0.25 * 0.25)
    """
    done = run(sys.executable, "-Bc", script)
    assert done.returncode == 0, done.stderr


def test_a_changed_rule_is_not_served_from_a_cache(tmp_path):
    script = """if True:
    import sys, pullback
    from pullback import plugin
    text = 'func.func @f(%x: f64) -> f64 { %y = "my.op"(%x) : (f64) -> f64  return %y : f64 }'
    for factor in map(float, sys.argv[1:]):
        plugin.lowering("my.op")(lambda op: [plugin.Expr(op.operands[0]) * factor])
        print(pullback.grad(pullback.parse(text)["f"])(1.0), end=" ")
    """
    assert run(sys.executable, "-c", script, "2", "3", cwd=tmp_path).stdout == "2.0 3.0 "
    assert run(sys.executable, "-c", script, "4", cwd=tmp_path).stdout == "4.0 "


def test_a_rule_does_not_make_an_op_pure():
    script = """if True:
    import sys
    from derivatives import transformed_text
    from pullback import plugin
    from pullback.dialect.context import new_context
    import derivatives, functools
    derivatives.new_context = functools.partial(new_context, allow_unregistered=True)
    text = 'func.func @f(%x: f64) -> f64 { %y = "my.log"(%x) : (f64) -> f64  return %x : f64 }'
    plugin.no_derivative("my.log")
    print(transformed_text(text, "ad-lower").count("my.log"), end=" ")
    plugin.pure("my.log")
    print(transformed_text(text, "ad-lower").count("my.log"))
    """
    done = run(sys.executable, "-Bc", script, cwd=Path(__file__).parents[2])
    assert done.stdout == "1 0\n", done.stderr
