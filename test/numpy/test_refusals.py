"""What NumPy refuses is refused with its class of error, and no keyword is ever ignored."""

import pytest

import pullback
from numpy_cases import GLOBALS, POINTS, expressions

LIKE_NUMPY = """
v + r, M @ M, np.sum(M, 2), np.sum(M, (0, 0)), v[5], v[0, 0], v[1.0], v[[7]], v[::0], np.max(v[:0])
v.reshape(2, 2), np.concatenate([v, M]), np.stack([v, r]), np.split(v, 2), np.squeeze(M, 0)
np.transpose(M, (0, 0)), np.broadcast_to(v, 3), np.einsum("ij,j", M, v), np.dot(v, r), -b, i << v
np.sort(x), np.sort(v, 1), np.sort(v, kind="best"), np.partition(v, 5), np.quantile(v, 2)
np.searchsorted(M, x), np.searchsorted(v, x, "middle"), np.interp(x, v, r), np.interp(x, M, M)
np.pad(v, -1), np.pad(v, 1.5), np.pad(v, 1, "edge", end_values=1), np.pad(v[:0], 1, "wrap")
np.convolve(M, v), np.convolve(v, v[:0]), np.correlate(v, v, "most"), np.gradient(v[:1])
np.diag(T), np.diagonal(v), np.trace(M, 0, 0, 0), np.vander(M), np.linspace(x, 1, -1)
np.delete(v, 5), np.insert(v, 6, x), np.cross(v, v), np.bincount(v), np.polyder(v, -1)
np.linalg.inv(M), np.linalg.det(v), np.linalg.solve(S, r), np.linalg.eigh(S, "X")
np.linalg.norm(T, 2), np.linalg.norm(v, "fro"), np.linalg.norm(M, 3), np.linalg.lstsq(M, r)
np.linalg.cholesky(S.astype(np.float16)), np.linalg.matrix_power(S, 0.5), u + 300, i ** -1
"""
NOT_TRACED = """
np.exp(v, where=b), np.exp(v, subok=False), np.sort(v, order="a")
np.quantile(v, 0.5, method="hazen"), np.percentile(v, 5, weights=w), np.cov(M, fweights=[1] * 4)
np.pad(v, 1, "reflect", reflect_type="odd"), np.pad(v, 1, print), np.linalg.qr(M, "raw")
np.polyfit(v, w, 1, full=True), np.zeros_like(M, order="F"), np.histogram(v, "auto")
np.roots(v), np.polymul(v, v), np.unique(M, axis=0), sp.ellipk(v), v.view(np.int64)
"""


def texts(lines):
    return [text for line in lines.strip().splitlines() for text in expressions(line)]


def trace(text):
    pullback.jit(lambda point: eval(text, GLOBALS | point)).lower(POINTS[0])


@pytest.mark.parametrize("text", texts(LIKE_NUMPY))
def test_numpy_refuses_it_too(text):
    with pytest.raises((TypeError, ValueError, IndexError, OverflowError)) as theirs:
        eval(text, GLOBALS | POINTS[0])
    public = next(kind for kind in type(theirs.value).__mro__ if "._" not in kind.__module__)
    with pytest.raises(public) as ours:
        trace(text)
    assert isinstance(ours.value, pullback.Error)


@pytest.mark.parametrize("text", texts(NOT_TRACED))
def test_what_cannot_be_traced_is_an_error_at_its_line(text):
    with pytest.raises(pullback.Error, match="<string>:1"):
        trace(text)
