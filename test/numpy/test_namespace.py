"""`pullback.numpy` as a module."""

import pickle

import numpy as np
import pytest

import pullback
import pullback.numpy as pnp
from pullback.numpy.linalg import norm
from pullback.numpy.scipy.special import logsumexp


def test_outside_a_trace_it_is_numpy():
    assert type(pnp.zeros(2)) is np.ndarray
    assert (pnp.float32, pnp.add, pnp.random) == (np.float32, np.add, np.random)
    assert (norm([3, 4]), logsumexp([2.0]), pnp.r_[1:3, 0].tolist()) == (5, 2, [1, 2, 0])
    assert set(np.__all__) < set(dir(pnp))


@pytest.mark.parametrize("function", [pnp.zeros, norm, logsumexp])
def test_its_functions_pickle_by_name(function):
    assert pickle.loads(pickle.dumps(function)) is function


def test_what_is_made_of_constants_is_known_under_jit():
    def f(x):
        sizes = pnp.zeros(2, int)
        sizes[1] = 2
        return x[pnp.arange(100) % 40 == 1][: sizes.sum()]

    assert pullback.jit(f)(np.arange(100.0)).tolist() == [1, 41]
