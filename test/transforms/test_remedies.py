"""Each error here quotes some code as its remedy, and that code works."""

import re
from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy import linalg, sparse, special
from scipy.sparse.linalg import spsolve

import pullback
from pullback import grad, jit, vmap

X = np.array([1.0, 2.0])
IN_PLACE = """
func.func @f(%a: memref<2xf64>, %b: memref<2xf64>) {
  memref.copy %a, %b : memref<2xf64> to memref<2xf64>
  return
}"""


def frozen():
    return np.broadcast_to(0.0, 2)


def in_place(*arrays):
    return pullback.parse(IN_PLACE)["f"](*arrays)


def opaque(x):
    return pullback.pure_callback(np.cbrt, X, x)


def drawn(shape):
    return np.random.default_rng(0).gamma(shape).sum()


def solved(x, b):
    return spsolve(sparse.diags_array(x, format="csr"), b).sum()


@dataclass
class Named:
    x: float
    kind: object


@dataclass
class NamedStatically:
    x: float
    kind: object = field(metadata={"static": True})


def branch(condition):
    return pullback.cond(condition, lambda: 1.0, lambda: 2.0)


def looked_up(table, **options):
    return pullback.embedding(np.array([0]), table, **options).sum()


CASES = {
    "pass floats (3.0, not 3)": (lambda: grad(np.sin)(3), lambda: grad(np.sin)(3.0)),
    "use jacrev": (lambda: grad(np.sin)(X), lambda: pullback.jacrev(np.sin)(X)),
    "has_aux=True": (
        lambda: grad(lambda x: (x, x))(1.0),
        lambda: grad(lambda x: (x, x), has_aux=True)(1.0),
    ),
    "jvp(f, (x,), (v,))": (
        lambda: pullback.jvp(np.sin, X, X),
        lambda: pullback.jvp(np.sin, (X,), (X,)),
    ),
    "{'x': 0}": (
        lambda: jit(lambda x: x, dynamic_axes=0),
        lambda: jit(lambda x: x, dynamic_axes={"x": 0})(X),
    ),
    "pullback.Parameter": (
        lambda: grad(np.sin, weights=[X]),
        lambda: grad(np.sin, weights=[pullback.Parameter(X)])(1.0),
    ),
    "axis_size": (lambda: vmap(np.sin, None)(X), lambda: vmap(np.sin, None, axis_size=2)(X)),
    "np.any": (
        lambda: grad(lambda x: branch(x > 0))(X),
        lambda: grad(lambda x: branch(np.any(x > 0)))(X),
    ),
    "take .real": (
        lambda: grad(lambda x: (x * 1j).astype(float).sum())(X),
        lambda: grad(lambda x: (x * 1j).real.sum())(X),
    ),
    "stop_gradient": (
        lambda: grad(lambda x: opaque(x).sum())(X),
        lambda: grad(lambda x: opaque(pullback.stop_gradient(x)).sum())(X),
    ),
    "pass them through stop_gradient": (
        lambda: grad(drawn)(X),
        lambda: grad(lambda x: drawn(pullback.stop_gradient(x)))(X),
    ),
    "pullback.pure_callback(function, example_result, *args)": (
        lambda: grad(lambda x: special.spence(x).sum())(X),
        lambda: grad(
            lambda x: pullback.pure_callback(special.spence, X, pullback.stop_gradient(x)).sum()
        )(X),
    ),
    "a.any()": (
        lambda: grad(lambda x: x[0] if x > 0 else 0.0)(X),
        lambda: grad(lambda x: x[0] if (x > 0).any() else 0.0)(X),
    ),
    "{'static': True}": (
        lambda: grad(lambda p: p.x)(Named(1.0, len)),
        lambda: grad(lambda p: p.x)(NamedStatically(1.0, len)),
    ),
    "use a tuple": (
        lambda: jit(len, static_argnums=0)([1]),
        lambda: jit(len, static_argnums=0)((1,)),
    ),
    "pass sparse=False": (
        lambda: grad(looked_up)(np.eye(2), sparse=True, scale_grad_by_freq=True),
        lambda: grad(looked_up)(np.eye(2), sparse=False, scale_grad_by_freq=True),
    ),
    "pass b.toarray()": (
        lambda: grad(solved)(X, sparse.eye_array(2, format="csc")),
        lambda: grad(solved)(X, sparse.eye_array(2).toarray()),
    ),
    "pass it as complex": (
        lambda: grad(lambda x: abs(linalg.sqrtm(-np.diag(x))).sum())(X),
        lambda: grad(lambda x: abs(linalg.sqrtm(-np.diag(x) + 0j)).sum())(X),
    ),
    "read-only; pass a .copy()": (
        lambda: in_place(X, frozen()),
        lambda: in_place(X, frozen().copy()),
    ),
    "pass a .copy() of one": (lambda: in_place(X, X), lambda: in_place(X, X.copy())),
    "`.filled(...)`": (
        lambda: in_place(np.ma.array(X, mask=[0, 1]), X.copy()),
        lambda: in_place(np.ma.array(X, mask=[0, 1]).filled(0), X.copy()),
    ),
}


@pytest.mark.parametrize("quoted", CASES)
def test_the_remedy_works(quoted):
    mistaken, mended = CASES[quoted]
    with pytest.raises(pullback.Error, match=re.escape(quoted)):
        mistaken()
    mended()
