"""The gradient of a 784-512-10 tanh MLP, given as MLIR, beside `jax.jit`. Batch 128, f32."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from timing import race

import pullback

MODEL = Path(__file__).with_suffix(".mlir")


def loss(w1, b1, w2, b2, x, target):
    return jnp.mean((jnp.tanh(x @ w1 + b1) @ w2 + b2 - target) ** 2)


def main() -> None:
    tool = Path(sys.executable).with_name("pullback-opt")
    text = subprocess.check_output([tool, MODEL, "--ad-vjp=func=loss wrt=0,1,2,3"], text=True)
    adjoint = pullback.parse(text)["loss_vjp"]
    rng = np.random.default_rng(0)
    shapes = [type.shape for type in adjoint.signature.inputs[:-1]]
    arrays = [rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes]
    ours = partial(adjoint, *arrays, np.float32(1))
    jitted, on_device = jax.jit(jax.value_and_grad(loss, (0, 1, 2, 3))), jax.device_put(arrays)

    def theirs():
        return jax.block_until_ready(jitted(*on_device))

    for found, expected in zip(ours(), jax.tree.leaves(theirs()), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())
    mine, jaxs = race(ours, theirs, seconds=0.05)
    print("| Gradient | Pullback, ms | jax.jit, ms | Speed ratio |\n| --- | ---: | ---: | ---: |")
    print(f"| 784-512-10 MLP | {mine * 1e3:.2f} | {jaxs * 1e3:.2f} | {jaxs / mine:.2f} |")


if __name__ == "__main__":
    main()
