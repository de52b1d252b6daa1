"""Random tensor programs, at awkward static and dynamic sizes, give NumPy's results when fused.

`PULLBACK_FUZZ_SEEDS=100:600` runs other seeds.
"""

import math
import os
import random
from dataclasses import dataclass

import numpy as np
import pytest

import pullback

SIZES = [1, 2, 3, 3, 4, 5, 8, 13, 16, 33, 70, 257, 1031]
MAX_ELEMENTS = 300_000


@dataclass(eq=False)
class Tensor:
    name: str
    array: np.ndarray

    @property
    def shape(self):
        return self.array.shape


def dims(loops):
    return [f"d{loop}" for loop in loops]


class Program:
    """Writes MLIR text, and computes the same values with NumPy."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.element = self.random.choice(["f32", "f64"])
        self.dtype = {"f32": np.float32, "f64": np.float64}[self.element]
        self.is_dynamic = self.random.random() < 0.35
        self.lines, self.arguments, self.pool, self.count = [], {}, [], 0

    def fresh(self):
        self.count += 1
        return f"%v{self.count}"

    def varies(self, size):
        return self.is_dynamic and size > 4

    def size(self, size):
        if not self.varies(size):
            return str(size)
        self.arguments[f"%n{size}"] = ("index", size)
        return f"%n{size}"

    def sizes(self, sizes):
        return f"[{', '.join(map(self.size, sizes))}]"

    def type(self, shape, element=None):
        axes = ["?" if self.varies(size) else str(size) for size in shape]
        return f"tensor<{'x'.join([*axes, element or self.element])}>"

    def emit(self, text, array=None):
        name = self.fresh()
        self.lines.append(f"{name} = {text}")
        return Tensor(name, np.asarray(array))

    def argument(self, array, element=None):
        name = self.fresh()
        self.arguments[name] = (self.type(array.shape, element), array)
        return Tensor(name, array)

    def input(self, shape):
        """Small integers, so that sums are exact in any order."""
        return self.argument(np.asarray(self.numbers.integers(-3, 4, shape), self.dtype))

    def shaped(self, shape):
        fitting = [tensor for tensor in self.pool if tensor.shape == tuple(shape)]
        return self.random.choice(fitting) if fitting else self.input(shape)

    def empty(self, shape):
        dynamic = ", ".join(self.size(size) for size in shape if self.varies(size))
        return self.emit(f"tensor.empty({dynamic}) : {self.type(shape)}", np.zeros(shape))

    def full(self, shape, value):
        type, scalar = self.type(shape), self.emit(f"arith.constant {value:.1f} : {self.element}")
        operands = f"ins({scalar.name} : {self.element}) outs({self.empty(shape).name} : {type})"
        return self.emit(f"linalg.fill {operands} -> {type}", np.full(shape, value, self.dtype))

    def generic(self, loops, ins, out, body, array):
        """Operands come with their indices. `body` computes %r from %a, %b and %o."""
        space = ", ".join(dims(range(loops)))
        maps = [f"affine_map<({space}) -> ({', '.join(at)})>" for _, at in (*ins, out)]
        kinds = ['"parallel"' if d in out[1] else '"reduction"' for d in dims(range(loops))]
        elements = [self.element if t.array.dtype.kind == "f" else "i64" for t, _ in ins]
        types = [self.type(t.shape, element) for (t, _), element in zip(ins, elements, strict=True)]
        arguments = [f"%{name}: {element}" for name, element in zip("ab", elements, strict=False)]
        result = self.type(out[0].shape)
        return self.emit(
            f"linalg.generic {{indexing_maps = [{', '.join(maps)}], "
            f"iterator_types = [{', '.join(kinds)}]}} "
            f"ins({', '.join(t.name for t, _ in ins)} : {', '.join(types)}) "
            f"outs({out[0].name} : {result}) {{\n"
            f"^bb0({', '.join(arguments)}, %o: {self.element}):\n"
            f"{body.replace('T', self.element)}\nlinalg.yield %r : {self.element}\n}} -> {result}",
            np.asarray(array, self.dtype),
        )

    def combine(self, x, y, axes):
        """An op of `x` and `y`, which runs along `axes` of it."""
        name, function = self.random.choice(
            [("addf", np.add), ("subf", np.subtract), ("maximumf", np.maximum)]
        )
        if np.abs(x.array).max() * np.abs(y.array).max() < 100 and self.random.random() < 0.4:
            name, function = "mulf", np.multiply
        spread = y.array.reshape([n if k in axes else 1 for k, n in enumerate(x.shape)])
        whole = dims(range(len(x.shape)))
        ins, out = [(x, whole), (y, dims(axes))], (self.empty(x.shape), whole)
        body = f"%r = arith.{name} %a, %b : T"
        return self.generic(len(whole), ins, out, body, function(x.array, spread))

    def some_axes(self, x):
        return [axis for axis in range(len(x.shape)) if self.random.random() < 0.5]

    def binary(self, x):
        return self.combine(x, self.shaped(x.shape), range(len(x.shape)))

    def broadcast(self, x):
        axes = self.some_axes(x)
        return self.combine(x, self.shaped([x.shape[axis] for axis in axes]), axes)

    def costly(self, x):
        """A map that is too dear to compute twice."""
        body = """%c = arith.constant 5.0 : T
            %p = math.absf %a : T
            %q = arith.remf %p, %c : T
            %e = math.exp %q : T
            %r = math.floor %e : T"""
        whole, array = dims(range(len(x.shape))), np.floor(np.exp(np.abs(x.array) % 5))
        return self.generic(len(whole), [(x, whole)], (self.empty(x.shape), whole), body, array)

    def transpose(self, x):
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        array, body = x.array.transpose(order), "%r = arith.negf %a : T"
        out = (self.empty(array.shape), dims(order))
        return self.generic(len(order), [(x, dims(sorted(order)))], out, body, -array)

    def reduce(self, x):
        kept = self.some_axes(x)
        shape = [x.shape[axis] for axis in kept]
        axes = tuple(axis for axis in range(len(x.shape)) if axis not in kept)
        init = self.shaped(shape) if self.random.random() < 0.3 else self.full(shape, 0)
        kind = self.random.choice(["sum", "sum", "max", "in order"])
        if kind == "sum" and np.abs(x.array).sum(axes).max() < 1e6:
            body, array = "%r = arith.addf %a, %o : T", init.array + x.array.sum(axes)
        else:
            body, array = (
                "%r = arith.maximumf %o, %a : T",
                np.maximum(init.array, x.array.max(axes)),
            )
        if kind == "in order":
            body = "%g = arith.cmpf ogt, %a, %o : T\n%r = arith.select %g, %a, %o : T"
        loops = len(x.shape)
        total = self.generic(loops, [(x, dims(range(loops)))], (init, dims(kept)), body, array)
        return self.combine(x, total, kept) if self.random.random() < 0.6 else total

    def sum_of_products(self, loops, ins, indices, array):
        body = "%p = arith.mulf %a, %b : T\n%r = arith.addf %o, %p : T"
        return self.generic(loops, ins, (self.full(array.shape, 0), indices), body, array)

    def product(self, x):
        """One axis of `x` times a matrix, which may be transposed."""
        rank, columns = len(x.shape), self.random.choice(SIZES[:10])
        axis = self.random.randrange(rank)
        if np.abs(x.array).sum(axis).max() > 1e4 or x.array.size * columns > 10 * MAX_ELEMENTS:
            return x
        order = self.random.choice([1, -1])
        matrix = self.input([x.shape[axis], columns][::order])
        array = np.tensordot(x.array, matrix.array, (axis, 0 if order == 1 else 1))
        ins = [(x, dims(range(rank))), (matrix, dims([axis, rank][::order]))]
        kept = [rank if loop == axis else loop for loop in range(rank)]
        return self.sum_of_products(rank + 1, ins, dims(kept), np.moveaxis(array, -1, axis))

    def window(self, x):
        """A convolution along one axis."""
        rank, width, step = len(x.shape), self.random.choice([2, 3, 4]), self.random.choice([1, 2])
        axis = self.random.randrange(rank)
        if x.shape[axis] < width or self.varies(x.shape[axis]) or np.abs(x.array).max() > 1e4:
            return x
        weights, whole = self.input([width]), dims(range(rank))
        windows = np.lib.stride_tricks.sliding_window_view(x.array, width, axis)
        array = windows.take(range(0, windows.shape[axis], step), axis) @ weights.array
        slid = [f"{step} * {d} + d{rank}" if d == whole[axis] else d for d in whole]
        return self.sum_of_products(rank + 1, [(x, slid), (weights, dims([rank]))], whole, array)

    def scatter(self, x):
        """A sum through an output map that runs backwards, wraps around or repeats."""
        if any(map(self.varies, x.shape)) or np.abs(x.array).sum() > 1e6:
            return x
        whole, pick = dims(range(len(x.shape))), self.random.choice
        forms = ["{a}", "{a}", "{a} floordiv 2", "({a} + {b}) mod 3", "2 * {a} + {b}", "2"]
        forms += ["{top} - {a}", "{top} - 3 * {a} - {b}"]
        indices = [
            pick(forms).format(a=pick([d, d, *whole]), b=pick(whole), top=4 * max(x.shape))
            for d in whole[: pick([1, 2, 4])]
        ]
        grid = dict(zip(whole, np.indices(x.shape), strict=True))
        python = (index.replace("floordiv", "//").replace("mod", "%") for index in indices)
        places = tuple(np.broadcast_to(eval(index, {}, grid), x.shape) for index in python)
        shape = [int(place.max()) + 1 for place in places]
        if math.prod(shape) > MAX_ELEMENTS or any(map(self.varies, shape)):
            return x
        start = self.shaped(shape)
        np.add.at(array := start.array.copy(), places, x.array)
        body = "%r = arith.addf %o, %a : T"
        return self.generic(len(whole), [(x, whole)], (start, indices), body, array)

    def box(self, shape):
        steps = [self.random.choice([1, 1, 1, 2, 5]) for _ in shape]
        starts = [self.random.choice([0, 0, min(1, n - 1), n // 2]) for n in shape]
        stops = [
            self.random.choice([n, n, max(n - 1, s + 1)])
            for n, s in zip(shape, starts, strict=True)
        ]
        return tuple(map(slice, starts, stops, steps))

    def place(self, box, shape):
        return f"{self.sizes([s.start for s in box])} {self.sizes(shape)} {[s.step for s in box]}"

    def take(self, x, box):
        array = x.array[box]
        types = f"{self.type(x.shape)} to {self.type(array.shape)}"
        return self.emit(
            f"tensor.extract_slice {x.name}{self.place(box, array.shape)} : {types}", array
        )

    def slice(self, x):
        return self.take(x, self.box(x.shape))

    def update(self, x):
        box, array = self.box(x.shape), x.array.copy()
        piece = self.take(self.shaped(x.shape), self.box(x.shape))
        if piece.shape != array[box].shape or self.random.random() < 0.5:
            piece = self.binary(self.take(x, box))
        array[box] = piece.array
        types = f"{self.type(piece.shape)} into {self.type(x.shape)}"
        place = self.place(box, piece.shape)
        return self.emit(f"tensor.insert_slice {piece.name} into {x.name}{place} : {types}", array)

    def join(self, pieces, axis):
        array = np.concatenate([piece.array for piece in pieces], axis)
        if self.varies(array.shape[axis]) != any(self.varies(p.shape[axis]) for p in pieces):
            return pieces[0]
        names, types = (
            ", ".join(each)
            for each in zip(*((p.name, self.type(p.shape)) for p in pieces), strict=True)
        )
        return self.emit(
            f"tensor.concat dim({axis}) {names} : ({types}) -> {self.type(array.shape)}", array
        )

    def concat(self, x):
        others = [self.shaped(x.shape) for _ in range(self.random.choice([1, 2, 14]))]
        return self.join([x, *others], self.random.randrange(len(x.shape)))

    def roll(self, x):
        axis = self.random.randrange(len(x.shape))
        if x.shape[axis] == 1:
            return x
        cut = self.random.choice([1, x.shape[axis] - 1, x.shape[axis] // 2])
        boxes = [
            tuple(part if k == axis else slice(0, n, 1) for k, n in enumerate(x.shape))
            for part in (slice(cut, x.shape[axis], 1), slice(0, cut, 1))
        ]
        rolled = self.join([self.take(x, box) for box in boxes], axis)
        return self.combine(x, rolled, range(len(x.shape))) if rolled.shape == x.shape else x

    def pad(self, x):
        low, high = ([self.random.choice([0, 1, 2]) for _ in x.shape] for _ in range(2))
        array = np.pad(x.array, list(zip(low, high, strict=True)), constant_values=2)
        if [*map(self.varies, array.shape)] != [*map(self.varies, x.shape)]:
            return x
        value = self.emit(f"arith.constant 2.0 : {self.element}")
        indices = ", ".join(f"%i{k}: index" for k in range(len(x.shape)))
        region = f"{{\n^bb0({indices}):\ntensor.yield {value.name} : {self.element}\n}}"
        types = f"{self.type(x.shape)} to {self.type(array.shape)}"
        return self.emit(f"tensor.pad {x.name} low{low} high{high} {region} : {types}", array)

    def reshape(self, x):
        shape = self.random.sample(x.shape, len(x.shape))
        if len(shape) < 2 or self.varies(x.array.size) != any(map(self.varies, shape)):
            return x
        group, flat = [list(range(len(shape)))], self.type([x.array.size])
        line = self.emit(
            f"tensor.collapse_shape {x.name} {group} : {self.type(x.shape)} into {flat}",
            x.array.ravel(),
        )
        sizes, types = self.sizes(shape), f"{flat} into {self.type(shape)}"
        split = self.emit(
            f"tensor.expand_shape {line.name} {group} output_shape {sizes} : {types}",
            x.array.reshape(shape),
        )
        return self.random.choice([line, split, split])

    def gather(self, x):
        axis, loops = self.random.randrange(len(x.shape)), len(x.shape)
        picks = self.argument(
            self.numbers.integers(0, x.shape[axis], self.random.choice(SIZES[:10])), "i64"
        )
        array = x.array.take(picks.array, axis)
        lines = [f"%i{k} = linalg.index {k} : index" for k in range(loops) if k != axis]
        lines.append(f"%i{axis} = arith.index_cast %a : i64 to index")
        at = ", ".join(f"%i{k}" for k in range(loops))
        lines.append(f"%r = tensor.extract {x.name}[{at}] : {self.type(x.shape)}")
        out = (self.empty(array.shape), dims(range(loops)))
        return self.generic(loops, [(picks, dims([axis]))], out, "\n".join(lines), array)

    def loop(self, x):
        """Two trips, of one body, over two carries that trade places."""
        y, type, outer = self.shaped(x.shape), self.type(x.shape), self.pool
        zero, one, two = (self.emit(f"arith.constant {n} : index").name for n in range(3))
        result, trip, a, b = (self.fresh() for _ in range(4))
        self.lines.append(
            f"{result}:2 = scf.for {trip} = {zero} to {two} step {one} "
            f"iter_args({a} = {x.name}, {b} = {y.name}) -> ({type}, {type}) {{"
        )
        invariant, whole = self.shaped(x.shape), dims(range(len(x.shape)))
        flip = [
            f"{n - 1} - {d}" if n > 1 and not self.varies(n) else d
            for n, d in zip(x.shape, whole, strict=True)
        ]
        flipped = tuple(
            slice(None, None, 1 if f == d else -1) for f, d in zip(flip, whole, strict=True)
        )
        body, swaps = "%r = arith.subf %a, %b : T", self.random.random() < 0.5
        first, second = Tensor(a, x.array), Tensor(b, y.array)
        mixed = self.generic(
            len(whole),
            [(first, flip), (invariant, whole)],
            (self.empty(x.shape), whole),
            body,
            x.array,
        )
        other = self.generic(
            len(whole),
            [(second, whole), (first, whole)],
            (self.empty(x.shape), whole),
            body,
            x.array,
        )
        carried = b if swaps else other.name, a if swaps and flip == whole else mixed.name
        self.lines.append(f"scf.yield {', '.join(carried)} : {type}, {type}\n}}")
        p, q = x.array, y.array
        for _ in range(2):
            p, q = (
                q if swaps else q - p,
                p if swaps and flip == whole else p[flipped] - invariant.array,
            )
        self.pool = [*outer, Tensor(f"{result}#0", p)]
        return Tensor(f"{result}#1", q)

    def build(self):
        shape = [MAX_ELEMENTS + 1]
        while math.prod(shape) > MAX_ELEMENTS:
            shape = self.random.choices(SIZES, k=self.random.choice([1, 2, 2, 2, 3, 3, 4]))
        self.pool.append(self.input(shape))
        steps = [self.binary, self.broadcast, self.costly, self.reduce] * 2
        steps += [self.transpose, self.slice, self.update, self.concat, self.roll, self.pad]
        steps += [self.reshape, self.gather, self.loop, self.product, self.product, self.window]
        steps += [self.scatter] * 2
        for _ in range(self.random.randint(4, 14)):
            usable = [t for t in self.pool if t.shape and t.array.size <= MAX_ELEMENTS]
            made = self.random.choice(steps)(self.random.choice(usable[-3:]))
            self.pool.append(made)
        results = [self.pool[-1], *self.random.sample(self.pool, 2)]
        signature = ", ".join(f"{name}: {type}" for name, (type, _) in self.arguments.items())
        types = ", ".join(self.type(result.shape) for result in results)
        self.lines.append(f"return {', '.join(result.name for result in results)} : {types}")
        text = "\n".join([f"func.func @f({signature}) -> ({types}) {{", *self.lines, "}"])
        return text, [value for _, value in self.arguments.values()], results


SEEDS = range(*map(int, os.environ.get("PULLBACK_FUZZ_SEEDS", "0:60").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed, monkeypatch):
    monkeypatch.setenv("PULLBACK_TARGET", ["avx2", "avx512", "neon"][seed % 3])
    text, arguments, expected = Program(seed).build()
    for found, wanted in zip(pullback.parse(text)["f"](*arguments), expected, strict=True):
        np.testing.assert_array_equal(found, wanted.array, err_msg=text, strict=True)
