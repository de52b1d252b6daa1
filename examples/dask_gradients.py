"""Data-parallel gradient descent on Dask: each worker differentiates its share of the data.

python examples/dask_gradients.py [--address tcp://scheduler:8786]

It needs `pip install distributed`, and Pullback on every worker. Without an address it starts
two local worker processes. The jitted function is pickled, and compiles where it lands.
"""

import argparse

import numpy as np
from distributed import Client

import pullback

Shard = tuple[np.ndarray, np.ndarray]


@pullback.jit
@pullback.value_and_grad
def loss_and_gradient(weights: np.ndarray, shard: Shard) -> np.ndarray:
    """Logistic regression, summed over the examples of one shard."""
    features, signs = shard
    return np.sum(np.logaddexp(0, -signs * (features @ weights)))


def make_shard(seed: int, examples: int = 5000, width: int = 20) -> Shard:
    random = np.random.default_rng(seed)
    features = random.standard_normal((examples, width))
    scores = features @ np.linspace(-1, 1, width) + random.logistic(size=examples)
    return features, np.sign(scores)


def call(function, *arguments):
    return function(*arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description="Data-parallel gradient descent on Dask.")
    parser.add_argument("--address", help="of a Dask scheduler; by default, a local cluster")
    parser.add_argument("--shards", type=int, default=4)
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()

    local = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(options.address) if options.address else Client(**local) as client:
        shards = client.map(make_shard, range(options.shards))  # made on the workers, and kept
        # Sent once, so that each worker keeps one copy and traces it once.
        function = client.scatter(loss_and_gradient, broadcast=True)
        weights, examples = np.zeros(20), 5000 * options.shards
        for step in range(options.steps):
            parts = client.gather([client.submit(call, function, weights, s) for s in shards])
            loss, gradient = (sum(column) / examples for column in zip(*parts, strict=True))
            print(f"step {step:3}  loss {loss:.12f}")
            weights = weights - 2 * gradient


if __name__ == "__main__":
    main()
