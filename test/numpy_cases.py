"""Checks NumPy expressions: traced against NumPy itself, and derivatives against differences.

The expressions of one call share a compiled program, but each has arguments of its own.
"""

import ast
import linecache
import re
from pathlib import Path

import numpy as np
import scipy.special as sp

import pullback
import pullback.numpy as pnp

STEP = 1e-6


def sections(text):
    found = re.findall(r"^\[(\w+)\]\n(.*?)(?=^\[\w+\]$|\Z)", text, re.M | re.S)
    return {name: lines.strip().splitlines() for name, lines in found}


TEXT = Path(__file__).parent.joinpath("numpy", "table.txt").read_text()
SECTIONS = sections(TEXT)


def cases(section, *, dynamic=False):
    lines = [line for line in SECTIONS[section] if not (dynamic and line.startswith("static: "))]
    texts = (text for line in lines for text in expressions(line.removeprefix("static: ")))
    # An older NumPy lacks some of the functions.
    return [x for x in texts if all(hasattr(np, name) for name in re.findall(r"\bnp\.(\w+)", x))]


def arrays(seed):
    """The arguments, by name. No element is near a kink."""
    rng = np.random.default_rng(seed)
    dominant = lambda *batch: rng.uniform(-0.5, 0.5, (*batch, 3, 3)) + np.diag([2, 4, 3])  # noqa: E731
    return {
        "x": np.array(rng.uniform(0.55, 0.7)),
        "v": rng.uniform(0.1, 0.9, 5),
        "w": rng.uniform(0.1, 0.9, 5),
        "s": rng.uniform(0.2, 1.4, 5) * [1, -1, 1, 1, -1],
        "g": np.cumsum(rng.uniform(0.3, 0.6, 5)) - 1,  # increasing
        "n": rng.normal(size=5) * [1, np.nan, 1, 1, 1],
        "f": rng.normal(size=5).astype(np.float32),
        "r": rng.normal(size=4),
        "c": rng.normal(size=(3, 1)),
        "M": rng.normal(size=(3, 4)),
        "T": rng.normal(size=(2, 3, 4)),
        "S": dominant(),
        "B": dominant(2),
        "k": np.array(1 + seed),
        "i": rng.permutation([3, 0, 4, 3, 1]),
        "j": rng.permutation([-4, 2, -1, 2, 3]),
        "u": rng.permutation([0, 7, 130, 255, 56]).astype(np.uint8),
        "b": rng.permutation([True, False, True, True, False]),
        "z": rng.normal(size=5) + 1j * rng.normal(size=5),
        "Z": rng.normal(size=(3, 4)) + 1j * rng.normal(size=(3, 4)),
        "C": dominant() + 1j * rng.uniform(-0.5, 0.5, (3, 3)),
    }


def changed(array, change):
    change(copy := array.copy())
    return copy


def assigned(array, key, value):
    return changed(array, lambda a: a.__setitem__(key, value))


POINTS = arrays(0), arrays(1)
GLOBALS = {"np": np, "pnp": pnp, "sp": sp, "changed": changed, "assigned": assigned}
GLOBALS["MASK"] = np.array([True, False, True, True, False])


def expressions(line):
    tree = ast.parse(line, mode="eval").body
    return [ast.unparse(part) for part in (tree.elts if isinstance(tree, ast.Tuple) else [tree])]


def leaves(tree):
    return [x for part in tree for x in leaves(part)] if isinstance(tree, list | tuple) else [tree]


def is_smooth(array):
    """Differences need double precision."""
    return getattr(array, "dtype", None) in (np.float64, np.complex128)


def random_like(rng, a):
    return rng.normal(size=np.shape(a)) + (
        1j * rng.normal(size=np.shape(a)) if np.iscomplexobj(a) else 0
    )


class Case:
    def __init__(self, text, namespace=GLOBALS, points=POINTS):
        names = {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}
        self.text, self.points = text, [{k: a for k, a in p.items() if k in names} for p in points]
        rng, point = np.random.default_rng(2), self.points[0]
        file, source = f"<{text}>", f"lambda {', '.join(point)}: {text}\n"
        linecache.cache[file] = len(source), None, [source], file
        self._function = eval(compile(source, file, "eval"), dict(namespace))
        self.tangents = {
            k: np.asarray(random_like(rng, a)) for k, a in point.items() if is_smooth(a)
        }
        self.lanes = {k: np.stack([p[k] for p in self.points]) for k in point}
        self.cotangents = [np.asarray(random_like(rng, y)) for y in self.smooth(point)]

    def __call__(self, arguments):
        found = leaves(self._function(**{name: arguments[name] for name in self.lanes}))
        return [np.float64(y) if isinstance(y, float) else y for y in found]

    def smooth(self, arguments):
        return [y for y in self(arguments) if is_smooth(y)]

    def slope(self, function):
        """The derivative of a function of the arguments, along the tangents."""
        point = self.points[0]
        ahead, behind = (
            function(point | {k: np.asarray(point[k] + h * t) for k, t in self.tangents.items()})
            for h in (STEP, -STEP)
        )
        return [(a - b) / (2 * STEP) for a, b in zip(ahead, behind, strict=True)]


def transformed(cases, points, tangents, cotangents, lanes):
    """Per case: its values, their tangents, the gradients, and the values for each of `lanes`."""

    def of_floats(floats):
        results = [case(p | x) for case, p, x in zip(cases, points, floats, strict=True)]
        return [[*filter(is_smooth, ys)] for ys in results], results

    def batched(lanes):
        return [case(lane) for case, lane in zip(cases, lanes, strict=True)]

    floats = [{k: point[k] for k in t} for point, t in zip(points, tangents, strict=True)]
    _, slopes, values = pullback.jvp(of_floats, (floats,), (tangents,), has_aux=True)
    [gradients] = pullback.vjp(lambda x: of_floats(x)[0], floats)[1](cotangents)
    return values, slopes, gradients, pullback.vmap(batched, axis_size=len(POINTS))(lanes)


def faults(texts, **options):
    """A line for each way in which one of the expressions is wrong."""
    cases = [Case(text, **options) for text in texts]
    arguments = zip(*((c.points[0], c.tangents, c.cotangents, c.lanes) for c in cases), strict=True)
    found = pullback.jit(lambda *a: transformed(cases, *a))(*map(list, arguments))
    return [
        f"{case.text}: {fault}"
        for case, *results in zip(cases, *found, strict=True)
        for fault in _faults(case, *results)
    ]


def faults_with_dynamic_axes(texts):
    """The values, when every axis is dynamic but those of size 1, which broadcast."""
    cases, point = [*map(Case, texts)], POINTS[0]
    axes = {name: [k for k, n in enumerate(a.shape) if n != 1] for name, a in point.items()}
    found = pullback.jit(lambda **named: [case(named) for case in cases], dynamic_axes=axes)(
        **point
    )
    return [
        f"{case.text}: {fault}"
        for case, values in zip(cases, found, strict=True)
        for fault in differences("the value", values, case(point))
    ]


def differences(what, got, expected, tolerance=None):
    for a, b in zip(map(np.asarray, got), map(np.asarray, expected), strict=True):
        close = tolerance or (1e-12 if is_smooth(b) else 1e-5)
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            yield f"{what} is {a.dtype}{a.shape}, not {b.dtype}{b.shape}"
        elif not np.allclose(a, b, rtol=close, atol=close, equal_nan=True):
            yield f"{what} is {a}, not {b}"


def _faults(case, values, slopes, gradients, lanes):
    yield from differences("the value", values, case(case.points[0]))
    for lane, point in enumerate(case.points):
        yield from differences(f"lane {lane}", [y[lane] for y in lanes], case(point))
    # A result that is NaN has no slope to compare.
    expected = case.slope(case.smooth)
    known = [np.where(np.isnan(e), 0, slope) for slope, e in zip(slopes, expected, strict=True)]
    yield from differences("the tangent", known, map(np.nan_to_num, expected), 1e-6)
    if all(np.isfinite(slope).all() for slope in slopes):
        pulled = sum(np.vdot(gradients[k], t) for k, t in case.tangents.items())
        pushed = sum(map(np.vdot, slopes, case.cotangents))
        narrow = "float32" in case.text or "f" in case.points[0]
        yield from differences(
            "the gradient", [float(pulled.real)], [float(pushed.real)], 1e-5 if narrow else 1e-10
        )
