"""Arrays of other libraries as arguments."""

import numpy as np
import pytest

import pullback
from pullback.runtime.arrays import as_array

double = pullback.jit(lambda x: 2 * x)


def test_pytorch():
    torch = pytest.importorskip("torch")
    x = torch.arange(6.0).reshape(2, 3)
    assert as_array(x).ctypes.data == x.data_ptr()
    lazily_negated = torch.complex(x, x).conj().imag
    for given in (x, x.T, torch.nn.Parameter(x), x.bfloat16(), lazily_negated):
        assert double(given).tolist() == (2 * given).tolist()


def test_jax():
    x = pytest.importorskip("jax").numpy.arange(3.0)
    assert as_array(x).ctypes.data == x.unsafe_buffer_pointer()
    assert double(x).tolist() == [0, 2, 4]


def test_pandas():
    frame = pytest.importorskip("pandas").DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]})
    assert np.shares_memory(as_array(frame["a"]), frame["a"].to_numpy())
    assert double(frame).tolist() == [[2, 6], [4, 8]]
