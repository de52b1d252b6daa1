"""Differentiates classifier.mlir with pullback-opt, and trains it to tell three spirals apart."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import pullback

MODEL = Path(__file__).with_name("classifier.mlir")
STEPS, RATE, MOMENTUM = 1000, 0.2, 0.9


def spirals(rng, count):
    labels, radius = rng.integers(0, 3, count), rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * labels / 3 + 4 * radius + rng.normal(0, 0.2, count)
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    return points.astype(np.float32), labels


def main():
    passes = ["--ad-vjp=func=loss wrt=0,1,2,3", "--ad-lower"]
    print(f'pullback-opt {MODEL.name} --ad-vjp="func=loss wrt=0,1,2,3" --ad-lower')
    tool = Path(sys.executable).with_name("pullback-opt")
    module = pullback.parse(subprocess.check_output([tool, MODEL, *passes]))

    rng = np.random.default_rng(0)
    weights = [rng.standard_normal(shape, np.float32) for shape in [(2, 32), 32, (32, 3), 3]]
    velocities = [np.zeros_like(weight) for weight in weights]
    for step in range(STEPS + 1):
        loss, *gradients = module["loss_vjp"](*weights, *spirals(rng, 128), np.float32(1))
        for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
            velocity[...] = MOMENTUM * velocity - RATE * gradient
            weight += velocity
        if step % 100 == 0:
            print(f"step {step:4}  loss {loss:.4f}")
    print(f"loss on 10,000 new points: {module['loss'](*weights, *spirals(rng, 10_000)):.4f}")


if __name__ == "__main__":
    main()
