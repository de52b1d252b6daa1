"""Transforms MLIR in this process, and checks derivatives against finite differences."""

import numpy as np
from mlir import ir

from pullback.compiler.module import Module
from pullback.dialect.context import new_context, verify
from pullback.passes.ir import types
from pullback.passes.ir.functions import Symbols, as_callee, call, type_of
from pullback.passes.pipeline import parse_pipeline

DYNAMIC_SIZE = 3
DTYPES = {"f16": "f2", "f32": "f4", "f64": "f8", "i1": "?", "i32": "i4", "i64": "i8", "index": "i8"}


def run_passes(module, passes):
    for stage in parse_pipeline(f"builtin.module({','.join(passes)})"):
        stage.run(module)
        verify(module)


def transform(text, *passes, pipeline=None):
    """The functions of `text` after these textual passes."""
    with new_context():
        module = ir.Module.parse(text)
        verify(module.operation)
        run_passes(module.operation, passes)
        return Module(module.operation, pipeline)


def transformed_text(text, *passes):
    with new_context():
        module = ir.Module.parse(text)
        run_passes(module.operation, passes)
        return str(module)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def floats(arrays):
    return [a for a in arrays if np.asarray(a).dtype.kind == "f"]


def dot(xs, ys):
    return sum(np.vdot(x, y) for x, y in zip(xs, ys, strict=True))


def sample(type, rng):
    """Floats in (0.2, 0.8), inside every domain, and integers that index a size of 3."""
    shape = [DYNAMIC_SIZE if size is None else size for size in types.static_shape(type)]
    dtype = np.dtype(DTYPES[str(types.element(type))])
    values = rng.uniform(0.2, 0.8, shape) if dtype.kind == "f" else rng.integers(0, 3, shape)
    return np.asarray(values, dtype)


class Family:
    """A function with its derivatives to second order, compiled as one program."""

    def __init__(self, text, name, *, pipeline="plain", second=True, batched=True):
        passes = [f"ad-vjp{{func={name} name=vjp}}", f"ad-jvp{{func={name} name=jvp}}"]
        self.names = [name, "vjp", "jvp"]
        if second:
            passes += ["ad-jvp{func=vjp}", "ad-vjp{func=vjp}", "ad-vjp{func=jvp}"]
            self.names += ["vjp_jvp", "vjp_vjp", "jvp_vjp"]
        if batched:
            passes += ["ad-vmap{func=vjp}"]
            self.names += ["vjp_vmap"]
        with new_context():
            module = ir.Module.parse(text)
            run_passes(module.operation, passes)
            symbols = Symbols(module.operation)
            callees = [as_callee(symbols[member]) for member in self.names]
            self.arity = [len(callee.type.inputs) for callee in callees]
            self.widths = [len(callee.type.results) for callee in callees]
            rng = np.random.default_rng(0)
            self.points = [[sample(t, rng) for t in type_of(symbols[name]).inputs] for _ in "ab"]

            def build(arguments):
                rest = iter(arguments)
                return [r for c in callees for r in call(c, [next(rest) for _ in c.type.inputs])]

            inputs = [type for callee in callees for type in callee.type.inputs]
            symbols.define("family", inputs, build, private=False)
            functions = Module(module.operation, pipeline)
        self.primal, self._family = functions[name], functions["family"]

    def run(self, point, cotangents, tangents, other=None):
        """Every member's results, by name. `other` is a second lane: a point and cotangents."""
        first = [*point, *cotangents]
        zeros = [np.zeros_like(c) for c in cotangents]
        arguments = {
            "vjp": first,
            "jvp": [*point, *tangents],
            "vjp_jvp": [*first, *tangents, *zeros],
            "vjp_vjp": [*first, *zeros, *tangents],
            "jvp_vjp": [*point, *tangents, *zeros, *cotangents],
            "vjp_vmap": [np.stack(lanes) for lanes in zip(first, other or first, strict=True)],
        }
        flat = iter(self._family(*(a for name in self.names for a in arguments.get(name, point))))
        return {
            name: [np.asarray(next(flat)) for _ in range(width)]
            for name, width in zip(self.names, self.widths, strict=True)
        }


def check_derivatives(family, point=None, *, step=1e-6, tolerance=1e-6):
    rng = np.random.default_rng(1)
    point, other = family.points if point is None else (point, point)

    def directions(models):
        return [np.asarray(rng.standard_normal(np.shape(m)), m.dtype) for m in floats(models)]

    results = as_tuple(family.primal(*point))
    count, cotangents, tangents = len(results), directions(results), directions(point)

    def moved(distance):
        rest = iter(tangents)
        shifted = [np.asarray(x + distance * next(rest)) if floats([x]) else x for x in point]
        return family.run(shifted, cotangents, tangents)

    def expect(what, got, wanted):
        for a, b in zip(got, wanted, strict=True):
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, err_msg=what)

    def slope(name):
        pairs = zip(floats(ahead[name]), floats(behind[name]), strict=True)
        return [(a - b) / (2 * step) for a, b in pairs]

    second_lane = [*other, *(np.asarray(-c) for c in cotangents)]
    found, ahead, behind = (
        family.run(point, cotangents, tangents, second_lane),
        moved(step),
        moved(-step),
    )
    gradients, slopes, width = found["vjp"][count:], found["jvp"][count:], len(tangents)
    expect("the adjoint's results", found["vjp"][:count], results)
    expect("the tangent's results", found["jvp"][:count], results)
    expect("forward mode against finite differences", slopes, slope(family.names[0]))
    expect("reverse against forward mode", [dot(gradients, tangents)], [dot(slopes, cotangents)])
    if "vjp_jvp" in found:
        products = found["vjp_jvp"][-width:]
        expect("forward over reverse", products, slope("vjp")[-width:])
        expect("reverse over reverse", found["vjp_vjp"][count + width :][:width], products)
        expect("reverse over forward", found["jvp_vjp"][-2 * width : -width], products)
    if "vjp_vmap" in found:
        expect("the first lane", [lanes[0] for lanes in found["vjp_vmap"]], found["vjp"])
        alone = family.run(other, second_lane[len(other) :], tangents)["vjp"]
        expect("the second lane", [lanes[1] for lanes in found["vjp_vmap"]], alone)
    return found
