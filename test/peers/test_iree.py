"""Lowered adjoints of torch-mlir's exports are plain MLIR: other tools take them as they are."""

import subprocess
import sys
from pathlib import Path

import mlir
import numpy as np
import pytest

import pullback

TOOLS = Path(sys.executable).parent
MODELS = ["mlp_xent", "lenet", "hf_gpt2"]
IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
]


@pytest.fixture(params=MODELS, scope="module")
def adjoint(request):
    model = Path(__file__).with_name("Inputs") / f"{request.param}.mlir"
    command = [TOOLS / "pullback-opt", model, "--ad-vjp=func=main", "--ad-lower"]
    return subprocess.check_output(command, text=True)


def test_stock_mlir_opt_accepts_it(adjoint):
    tool = next(path for root in mlir.__path__ for path in Path(root).glob("bin/mlir-opt"))
    assert "@main_vjp" in subprocess.check_output([tool], input=adjoint, text=True)


def test_iree_gives_the_same_gradients(adjoint, tmp_path):
    """IREE runs in processes of its own, since its bindings clash with those of MLIR."""
    ours, rng = pullback.parse(adjoint)["main_vjp"], np.random.default_rng(0)

    def sample(type):
        is_float = type.dtype.kind == "f"
        values = rng.normal(0, 0.5, type.shape) if is_float else rng.integers(1, 3, type.shape)
        return np.asarray(values, type.dtype)

    arguments = [sample(type) for type in ours.signature.inputs]
    found = ours(*arguments)
    binary, inputs, outputs = (tmp_path / name for name in ("model.vmfb", "in.npy", "out.npy"))
    with inputs.open("wb") as file:
        for argument in arguments:
            np.save(file, argument)
    command = [TOOLS / "iree-compile", "-", *IREE_FLAGS, "-o", binary]
    subprocess.run(command, input=adjoint, text=True, check=True)
    files = [f"--input=*{inputs}", *[f"--output=+{outputs}"] * len(found)]
    command = [TOOLS / "iree-run-module", f"--module={binary}", "--function=main_vjp", *files]
    subprocess.run(command, check=True)
    with outputs.open("rb") as file:
        theirs = [np.load(file) for _ in found]
    scale = max(abs(result).max() for result in found[1:])
    assert scale > 0
    for k, (mine, other) in enumerate(zip(found, theirs, strict=True)):
        np.testing.assert_allclose(mine, other, 1e-3, 1e-5 * scale, err_msg=f"result {k}")
