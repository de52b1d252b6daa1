"""What `pullback-opt` does with bad command lines, files and passes."""

import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import pullback
from pullback.cli.opt import main
from pullback.passes.ad.engine.families import elementwise
from pullback.passes.ad.engine.registry import RULES, Rules
from pullback.passes.declaration import PASSES

TANH = "func.func @f(%x: f64) -> f64 {\n  %y = math.tanh %x : f64\n  return %y : f64\n}\n"
LOOP = """
func.func @f(%m: memref<f32>, %x: f32) {
  affine.for %i = 0 to 2000000000 {
    affine.store %x, %m[] : memref<f32>
  }
  return
}
"""
PLUGIN = """
import os
from pullback.passes.declaration import Pass, option

class Misbehave(Pass, flag="misbehave"):
    "Fails as told."
    how: str = option("What to do.")

    def run(self, module):
        while self.how == "hang":
            pass
        {"abort": os.abort, "swell": lambda: bytearray(2**31), "raise": lambda: 1 / 0}[self.how]()
"""


@pytest.fixture
def opt(tool):
    Path("f.mlir").write_text(TANH)
    return partial(tool, main)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.mlir"], "cannot open input file 'absent.mlir': No such file"),
        (["."], "cannot open input file '.': Is a directory"),
        (["f.mlir", "-o", "no/such/out.mlir"], "cannot open output file 'no/such/out.mlir'"),
        (["f.mlir", "-o"], "expected -o <file>"),
        (["f.mlir", "--ad-vjp=func=f", "wrt=0"], "the options of a pass go in one argument"),
        (["f.mlir", "--emit-bytcode"], "did you mean '--emit-bytecode'?"),
        (["f.mlir", "--mlir-timing=often"], "expected --mlir-timing, got 'often'"),
        (["f.mlir", "--nonsense"], "'nonsense' does not refer to a registered pass"),
        (["f.mlir", "--ad-lwoer"], "did you mean 'ad-lower'?"),
        (["f.mlir", "--canonicalize=speed=1"], "no such option speed"),
        (["f.mlir", "--canonicalize=max-iterations=x"], "'x' value invalid"),
        (["f.mlir", "--canonicalize=}"], "cannot read 'canonicalize{}}'"),
        (["f.mlir", "--ad-vjp=func=g"], "@g"),
        (["f.mlir", "--cse", "--pass-pipeline=builtin.module(cse)"], "can't be used with"),
        (["f.mlir", "--load-plugin", "absent.py"], "cannot load plugin 'absent.py'"),
    ],
)
def test_a_bad_command_line_is_one_error(opt, arguments, message):
    code, out, err = opt(*arguments)
    assert (code, out, err.count("error: ")) == (1, "", 1)
    assert message in err


def test_an_empty_file_is_an_empty_module(opt):
    assert opt(os.devnull) == (0, "module {\n}\n\n", "")


def test_a_failed_run_leaves_the_output_file_alone(opt):
    Path("out.mlir").write_text("precious")
    Path("two.mlir").write_text(TANH + "// -----\nnonsense")
    assert opt("two.mlir", "--split-input-file", "-o", "out.mlir").code == 1
    assert opt("f.mlir", "--ad-vjp=func=g", "-o=out.mlir").code == 1
    assert Path("out.mlir").read_text() == "precious"
    assert sorted(path.name for path in Path().iterdir()) == ["f.mlir", "out.mlir", "two.mlir"]


def test_output_may_replace_the_input_through_a_link(opt):
    Path("f.mlir").chmod(0o600)
    Path("link.mlir").symlink_to("f.mlir")
    assert opt("f.mlir", "-o", "link.mlir").code == 0
    assert Path("f.mlir").read_text().startswith("module {")
    assert Path("link.mlir").is_symlink()
    assert Path("f.mlir").stat().st_mode & 0o777 == 0o600


def test_unregistered_dialects_need_their_flag(opt):
    Path("mine.mlir").write_text('"my.op"() : () -> ()')
    assert "'my.op' is not part of upstream MLIR" in opt("mine.mlir").err
    assert '"my.op"()' in opt("mine.mlir", "-allow-unregistered-dialect").out
    Path("my.irdl").write_text("irdl.dialect @my { irdl.operation @op }")
    assert '"my.op"()' in opt("mine.mlir", "--irdl-file=my.irdl").out


def test_a_rule_admits_its_op_and_no_other(opt, monkeypatch):
    monkeypatch.setitem(RULES, "my.op", Rules())
    Path("mine.mlir").write_text('"my.op"() : () -> ()')
    assert opt("mine.mlir").code == 0
    assert len(pullback.load("mine.mlir")) == 0
    Path("mine.mlir").write_text('"my.op"() : () -> ()\n"my.typo"() : () -> ()')
    assert "mine.mlir:2:1: error: 'my.typo' is not part of upstream MLIR" in opt("mine.mlir").err


def test_expectations_fail_both_ways(opt):
    Path("e.mlir").write_text("// expected-error {{never}}\nnonsense")
    code, _, err = opt("e.mlir", "--verify-diagnostics")
    assert code == 1
    assert "e.mlir:2:1: error: unexpected error: custom op 'nonsense' is unknown" in err
    assert 'e.mlir:1:4: error: expected error "never" was not produced' in err


def test_an_error_in_a_long_line_shows_only_its_surroundings(opt):
    Path("long.mlir").write_text(f'module attributes {{a.b = "{"x" * 100_000}", ?}} {{}}')
    _, line, caret = opt("long.mlir").err.splitlines()
    assert len(line) < 300
    assert line[caret.index("^") :].startswith(" ?}")


def test_our_passes_run_on_nested_modules(opt):
    stop = 'func.func @f(%x: f64) -> f64 {\n%y = "ad.stop_gradient"(%x) : (f64) -> f64\n'
    stop += "return %y : f64 }"
    Path("n.mlir").write_text(f"module {{ module {{ {stop} }} {stop} }}")
    out = opt("n.mlir", "-p", "builtin.module(builtin.module(ad-lower))").out
    assert out.count("ad.stop_gradient") == 1


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("affine-loop-unroll-jam{unroll-jam-factor=0}", "aborted (unroll jam factor"),
        ("affine-loop-unroll{unroll-factor=1000000000}", "set PULLBACK_MAX_SECONDS"),
    ],
)
def test_an_upstream_pass_that_dies_is_an_error(opt, monkeypatch, step, message):
    monkeypatch.setenv("PULLBACK_MAX_SECONDS", "1")
    Path("loop.mlir").write_text(LOOP)
    code, out, err = opt("loop.mlir", "-p", f"builtin.module(func.func({step}))")
    assert (code, out) == (1, "")
    assert err.startswith(f"error: upstream's 'func.func({step})' ")
    assert message in err


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("abort", "error: pass 'misbehave' crashed (Abort"),
        ("hang", "error: pass 'misbehave' ran past the time limit"),
        ("raise", "plugin.py:12: ZeroDivisionError"),
        pytest.param(
            "swell",
            "error: pass 'misbehave' ran out of memory",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps memory"),
        ),
    ],
)
def test_a_python_pass_that_dies_is_an_error(opt, monkeypatch, how, message):
    monkeypatch.setitem(PASSES, "misbehave", None)  # so that the plugin's pass is removed again
    monkeypatch.setenv("PULLBACK_MAX_SECONDS", "1")
    monkeypatch.setenv("PULLBACK_MAX_MEMORY_BYTES", str(2**28))
    Path("plugin.py").write_text(PLUGIN)
    code, _, err = opt("f.mlir", "--load-plugin", "plugin.py", f"--misbehave=how={how}")
    assert (code, err.count("\n")) == (1, 1)
    assert message in err


def test_a_broken_plugin_is_blamed_with_its_line(opt):
    Path("plugin.py").write_text("x = 1\nx.nothing\n")
    err = opt("f.mlir", "--load-plugin=plugin.py").err
    assert err.startswith("plugin.py:2: error: cannot load plugin: AttributeError")


def test_it_describes_itself(opt):
    assert "--split-input-file" in opt("--help").out
    assert "wrt=<int,...>" in opt("-h").out
    assert opt("--version").out.startswith("Pullback 0.")
    assert "irdl.operation @mean" in opt("--print-irdl").out
    assert "math.tanh" in opt("--list-rules").out


def test_it_lists_our_passes_and_then_upstreams():
    command = [Path(sys.executable).with_name("pullback-opt"), "--list-passes"]
    out = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert out.index("--ad-vjp") < out.index("--canonicalize")


def test_it_lists_dialects_and_its_pipeline(tool):
    assert {"ad", "affine", "linalg"} <= {*tool(main, "--show-dialects").out.split()[-1].split(",")}
    Path("f.mlir").write_text(TANH)
    flags = "--ad-vjp=wrt=0 split", "--affine-loop-tile", "--ad-lower"
    first = tool(main, "f.mlir", *flags, "--dump-pass-pipeline")
    assert tool(main, "f.mlir", "-p", first.err.splitlines()[1]) == (0, first.out, "")


@pytest.mark.parametrize(("wrt", "is_printed"), [(0, False), (5, True)])
def test_ir_is_printed_only_after_a_failure(tool, wrt, is_printed):
    Path("f.mlir").write_text(TANH)
    said = tool(main, "f.mlir", "--cse", f"--ad-vjp=wrt={wrt}", "--mlir-print-ir-after-failure").err
    assert re.findall("IR Dump (.*) //-", said) == ["After VjpPass Failed (ad-vjp)"] * is_printed


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("llvm.func @f(%x: f64) -> f64 {\n  llvm.return %x : f64\n}", "llvm.func"),
        (
            TANH.replace("f64", "tensor<f32>").replace(
                "math.tanh %x :", "tosa.tanh %x : (tensor<f32>) ->"
            ),
            "--tosa-to-linalg-pipeline",
        ),
    ],
)
def test_what_needs_another_form_is_told_so(tool, text, advice):
    Path("f.mlir").write_text(text)
    assert advice in tool(main, "f.mlir", "--ad-vjp=func=f").err.splitlines()[0]


def test_a_rule_with_too_few_terms_names_its_op(tool, monkeypatch):
    monkeypatch.setitem(RULES, "math.tanh", Rules())
    monkeypatch.setattr("pullback.passes.ad.engine.registry.ADDITIONS", [])
    elementwise("math.tanh")(lambda x, *, result: [])
    Path("f.mlir").write_text(TANH)
    assert "'math.tanh' returns 0 term(s) for 1" in tool(main, "f.mlir", "--ad-vjp").err
