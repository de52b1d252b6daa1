"""Exported code gives the right numbers with no Python."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import pullback
from pullback.cli import export

needs_c = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
ROWS = """
func.func @main(%x: tensor<?x2xf32>, %count: index, %flag: i1) -> (tensor<?x2xf32>, i1) {
  %rows = tensor.extract_slice %x[0, 0] [%count, 2] [1, 1] : tensor<?x2xf32> to tensor<?x2xf32>
  %squares = arith.mulf %rows, %rows : tensor<?x2xf32>
  return %squares, %flag : tensor<?x2xf32>, i1
}
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pullback.compiler.isolation.worker._state.may_fork", False)
    Path("rows.mlir").write_text(ROWS)


def run_c(body, *names):
    includes = "".join(f'#include "{name}.h"\n' for name in names)
    Path("main.c").write_text(f"#include <stdio.h>\n{includes}int main(void) {{ {body} }}")
    objects = [f"{name}.o" for name in names]
    flags = ["-std=c99", "-Wall", "-Werror", "-lm", "-lpthread"]
    subprocess.run(["cc", "main.c", *objects, *flags], check=True)
    return subprocess.check_output(["./a.out"], text=True)


@needs_c
def test_a_gradient_links_into_c_beside_another_export():
    data = np.cos(np.arange(200.0 * 300)).reshape(200, 300)

    def loss(w, scale):
        return scale * np.sum(np.tanh(data @ w))

    w = np.arange(300.0 * 40).reshape(300, 40) % 7 / 10
    pullback.export(pullback.value_and_grad(loss), w, 2.0, to="both.o", name="both")
    pullback.export(loss, w, 2.0, to=Path("loss.o"))
    printed = run_c(
        """
        static both_workspace first; static loss_workspace second;
        static double w[12000], gradient[12000], value, again;
        for (int i = 0; i < 12000; i++) w[i] = i % 7 / 10.0;
        for (int round = 0; round < 2; round++) {
          if (both(&first, w, 3, &value, gradient) || loss(&second, w, 3, &again)) return 1;
          both_release(&first);
        }
        printf("%.17g %.17g", value, again);
        for (int i = 0; i < 12000; i++) printf(" %.17g", gradient[i]);
        """,
        "both",
        "loss",
    )
    gradient = 3 * data.T @ (1 - np.tanh(data @ w) ** 2)
    expected = [loss(w, 3), loss(w, 3), *gradient.flat]
    np.testing.assert_allclose(np.array(printed.split(), float), expected, atol=1e-10)


@needs_c
def test_dynamic_shapes_and_failures_reach_c():
    assert export.main(["rows.mlir", "-o", "rows.o", "--name", "rows"]) == 0
    printed = run_c(
        """
        rows_workspace workspace = {{0}};
        float x[] = {1, 2, 3, 4, 5, 6}; const float *y; int64_t count; bool flag = false;
        puts(rows(&workspace, x, 3, 4, true, &y, &count, &flag));
        if (rows(&workspace, x, 3, 2, true, &y, &count, &flag)) return 1;
        printf("%d %g %d", (int)count, y[3], flag);
        rows_release(&workspace);
        """,
        "rows",
    )
    failure, numbers = printed.splitlines()
    assert failure.startswith("rows.mlir:3:")
    assert numbers == "2 16 1"


def test_llvm_ir_defines_all_that_is_ours():
    pullback.export(lambda a: a @ a, np.eye(100), to="square.ll", name="square")
    lines = Path("square.ll").read_text().splitlines()
    assert [line for line in lines if line.startswith("declare") and "pullback" in line] == []
    public = [line for line in lines if line.startswith("define") and "internal" not in line]
    assert sorted(line.partition("@")[2].partition("(")[0] for line in public) == [
        "square",
        "square_release",
    ]
    assert "const char *square(" in Path("square.h").read_text()


def test_mlir_is_upstream_and_holds_what_was_captured():
    weights, mask = np.arange(100.0), np.arange(100) % 3 == 0
    offset = pullback.Parameter(np.float64(2))

    def f(x):
        return np.mean(np.where(mask, weights * x * x, 0) * offset)

    pullback.export(pullback.grad(f), weights, to="f.mlir", name="slope")
    assert '"ad.' not in Path("f.mlir").read_text()
    slope = pullback.load("f.mlir")["slope"]
    np.testing.assert_allclose(slope(np.ones(100)), mask * weights / 25)


def test_the_shell_exports_an_adjoint():
    assert export.main(["rows.mlir", "--vjp", "--wrt", "0", "-o", "adjoint.mlir"]) == 0
    x = np.full((2, 2), 3, "f4")
    *_, gradient = pullback.load("adjoint.mlir")["main_vjp"](x, 1, True, x[:1])
    assert gradient.tolist() == [[18, 18], [0, 0]]


@pytest.mark.parametrize(
    ("function", "to", "name", "message"),
    [
        (pullback.grad(lambda x: np.sum(pullback.hook(x, print))), "f.mlir", None, "a hook"),
        (np.linalg.cholesky, "f.o", None, "LAPACK's dpotrf"),
        (np.negative, "f.so", None, "cannot tell the format"),
        (np.negative, "f.o", "main", "cannot be the name"),
        (np.negative, "f.o", "a-b", "cannot be the name"),
        (np.negative, "f.ll", "free", "C library"),
        (np.negative, "missing/f.mlir", None, "cannot open output file"),
    ],
)
def test_what_cannot_stand_alone_is_refused(function, to, name, message):
    with pytest.raises(pullback.Error, match=message):
        pullback.export(lambda x: function(x), np.eye(20), to=to, name=name or "f")
    assert [path.name for path in Path().iterdir()] == ["rows.mlir"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--target", "aarch64-linux-gnu"], 183),
        (["--target", "x86_64-linux-gnu", "--cpu", "skylake-avx512"], 62),
        (["--cpu", "abacus"], "'abacus' is no CPU"),
        (["--target", "wasm32"], "cannot export for 'wasm32'"),
    ],
)
def test_the_shell_exports_for_another_machine(flags, expected, capfd):
    Path("rows.mlir").write_text(ROWS)
    code = export.main(["rows.mlir", "--vjp", "-o", "rows.o", *flags])
    if isinstance(expected, str):
        assert (code, expected in capfd.readouterr().err) == (1, True)
    else:
        assert Path("rows.o").read_bytes()[18] == expected  # ELF's number for the architecture
        assert flags[1] in Path("rows.h").read_text()
