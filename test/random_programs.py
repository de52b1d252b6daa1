"""A hypothesis strategy for well-typed MLIR functions that are smooth almost everywhere.

A shape is a string of axis names: "" is a scalar, "n" and "m" are vectors, "nm" is a matrix.
"""

import itertools
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

SHAPES = ("", "n", "m", "nm")
TENSORS = SHAPES[1:]
MAX_DEPTH = 3


@dataclass(frozen=True)
class Program:
    text: str
    sizes: dict[str, int]

    def __repr__(self):
        return f"{self.sizes}\n{self.text}"

    def point(self):
        rng = np.random.default_rng(0)
        return [np.asarray(rng.uniform(-1, 1, [self.sizes[a] for a in s])) for s in SHAPES]


class Writer:
    """Each statement takes any visible values, and leaves one whose size stays moderate."""

    def __init__(self, draw):
        self.draw = draw
        self.sizes = {axis: self.pick([3, 1, 2, 5, 9, 19]) for axis in "nm"}
        self.dynamic = self.pick(["", "n", "nm"])
        self.lines, self.numbers, self.depth = [], itertools.count(), 0
        self.values = {shape: [f"%x{shape}"] for shape in SHAPES}
        self.indices = ["%c0", "%c2"]

    def pick(self, options):
        return self.draw(st.sampled_from(options))

    def any(self, shape):
        return self.pick(self.values[shape][::-1])

    def extent(self, axis):
        return "?" if axis in self.dynamic else str(self.sizes[axis])

    def size(self, axis):
        return f"%{axis}" if axis in self.dynamic else str(self.sizes[axis])

    def tensor(self, shape, element="f64"):
        return f"tensor<{''.join(f'{self.extent(axis)}x' for axis in shape)}{element}>"

    def type(self, shape):
        return self.tensor(shape) if shape else "f64"

    def name(self):
        return f"%v{next(self.numbers)}"

    def emit(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def number(self, value):
        return self.emit(f"arith.constant {value} : f64")

    def empty(self, shape, element="f64"):
        sizes = ", ".join(f"%{axis}" for axis in shape if axis in self.dynamic)
        return self.emit(f"tensor.empty({sizes}) : {self.tensor(shape, element)}")

    def full(self, shape, scalar):
        type = self.tensor(shape)
        out = self.empty(shape)
        return self.emit(f"linalg.fill ins({scalar} : f64) outs({out} : {type}) -> {type}")

    def position(self, axis, *more):
        """An index along `axis` that may follow any loop around."""
        base = self.pick([*more, *self.indices[::-1]])
        moved = self.emit(f"arith.addi {base}, %c{self.pick([0, 1, 2])} : index")
        return self.emit(f"arith.remui {moved}, %{axis} : index")

    def combine(self, a, b, type="f64"):
        op = self.pick(["mulf", "addf", "subf", "maximumf", "minimumf", "select"])
        if op == "select" and type == "f64":
            value = self.emit(f"arith.select {self.is_large(a)}, {a}, {b} : f64")
        else:
            value = self.emit(f"arith.{op.replace('select', 'mulf')} {a}, {b} : {type}")
        return self.emit(f"math.{self.pick(['sin', 'tanh', 'cos', 'atan'])} {value} : {type}")

    def is_large(self, scalar):
        return self.emit(f"arith.cmpf ogt, {scalar}, {self.number(0.1234567)} : f64")

    def generic(self, loops, ins, out, build, element="f64"):
        """`ins` and `out` are pairs of a value and its shape."""
        operands = [*ins, out]
        maps = [f"affine_map<({', '.join(loops)}) -> ({', '.join(s)})>" for _, s in operands]
        kinds = ['"parallel"' if axis in out[1] else '"reduction"' for axis in loops]
        arguments, type = [self.name() for _ in operands], self.tensor(out[1], element)
        values, types = (
            ", ".join(x) for x in ([v for v, _ in ins], [self.type(s) for _, s in ins])
        )
        result = self.emit(
            f"linalg.generic {{indexing_maps = [{', '.join(maps)}], "
            f"iterator_types = [{', '.join(kinds)}]}} "
            f"{f'ins({values} : {types})' * bool(ins)} outs({out[0]} : {type}) {{"
        )
        self.lines.append(f"^bb0({', '.join(f'{a}: {element}' for a in arguments)}):")
        self.lines.append(f"linalg.yield {build(*arguments)} : {element} }} -> {type}")
        return result

    # The statements. Each returns a value and its shape.

    def elementwise(self):
        shape = self.pick(SHAPES)
        return self.combine(self.any(shape), self.any(shape), self.type(shape)), shape

    def broadcast(self):
        shape = self.pick(TENSORS)
        ins = [(self.any(s), s) for s in (self.pick([s for s in SHAPES if s in shape]), shape)]
        in_place = self.pick([False, True])
        out = self.any(shape) if in_place else self.empty(shape)

        def build(a, b, old):
            return self.combine(self.combine(a, b), old if in_place else self.any(""))

        return self.generic(shape, ins, (out, shape), build), shape

    def reduction(self):
        loops = self.pick(TENSORS)
        shape = self.pick([s for s in SHAPES if s in loops and s != loops])
        other = self.pick([s for s in TENSORS if s in loops])
        op = self.pick(["addf", "maximumf", "minimumf", "mulf", "contraction"])
        start = self.any(shape) if shape else self.full("", self.any(""))

        def build(a, b, so_far):
            if op == "contraction":
                product = self.emit(f"arith.mulf {a}, {b} : f64")
                return self.emit(f"arith.addf {so_far}, {product} : f64")
            term = self.combine(a, b) if self.pick([False, True]) else a
            return self.emit(f"arith.{op} {so_far}, {term} : f64")

        ins = [(self.any(s), s) for s in (loops, other)]
        result = self.generic(loops, ins, (start, shape), build)
        if not shape:
            result = self.emit(f"tensor.extract {result}[] : tensor<f64>")
        return self.emit(f"math.atan {result} : {self.type(shape)}"), shape

    def gather(self):
        shape, source = self.pick(TENSORS), self.pick(TENSORS)

        def build(_):
            loops = {a: self.emit(f"linalg.index {k} : index") for k, a in enumerate(shape)}
            at = [
                loops[a] if a in loops and self.pick([1, 0]) else self.position(a, *loops.values())
                for a in source
            ]
            return self.emit(
                f"tensor.extract {self.any(source)}[{', '.join(at)}] : {self.type(source)}"
            )

        return self.generic(shape, [], (self.empty(shape), shape), build), shape

    def scatter(self):
        def build(_):
            return self.position("m", self.emit("linalg.index 0 : index"))

        at = self.generic("n", [], (self.empty("n", "index"), "n"), build, "index")
        types = f"({self.type('m')}, {self.type('n')}, {self.tensor('n', 'index')})"
        op = self.pick(["scatter_add", "scatter"])
        sums = self.emit(
            f'"ad.{op}"({self.any("m")}, {self.any("n")}, {at}) {{axes = array<i64: 0>}} '
            f": {types} -> {self.type('m')}"
        )
        return self.emit(f"math.atan {sums} : {self.type('m')}"), "m"

    def element(self, shape):
        return f"{self.any(shape)}[{', '.join(map(self.position, shape))}] : {self.type(shape)}"

    def read(self):
        return self.emit(f"tensor.extract {self.element(self.pick(TENSORS))}"), ""

    def write(self):
        shape = self.pick(TENSORS)
        return self.emit(f"tensor.insert {self.any('')} into {self.element(shape)}"), shape

    def line(self, axis):
        """The placement of a row or a column of the matrix."""
        offsets = ", ".join("0" if a == axis else self.position(a) for a in "nm")
        return f"[{offsets}] [{', '.join(self.size(a) if a == axis else '1' for a in 'nm')}] [1, 1]"

    def read_line(self):
        axis = self.pick("nm")
        types = f"{self.type('nm')} to {self.type(axis)}"
        return self.emit(f"tensor.extract_slice {self.any('nm')}{self.line(axis)} : {types}"), axis

    def write_line(self):
        axis = self.pick("nm")
        placed = f"{self.any(axis)} into {self.any('nm')}{self.line(axis)}"
        types = f"{self.type(axis)} into {self.type('nm')}"
        return self.emit(f"tensor.insert_slice {placed} : {types}"), "nm"

    def prefix(self):
        """Changes the first few elements, through tensors whose size follows a loop."""
        axis, short = self.pick("nm"), "tensor<?xf64>"
        part, type = f"[0] [{self.position(axis)}] [1]", self.type(axis)
        pieces = [
            self.emit(f"tensor.extract_slice {self.any(axis)}{part} : {type} to {short}")
            for _ in "ab"
        ]
        placed = f"{self.combine(*pieces, short)} into {self.any(axis)}{part}"
        return self.emit(f"tensor.insert_slice {placed} : {short} into {type}"), axis

    def shift(self):
        axis = self.pick("nm")
        type, extent = self.type(axis), self.extent(axis)
        if self.pick([False, True]):
            long = f"tensor<{extent if extent == '?' else 2 * int(extent)}xf64>"
            pieces = f"{self.any(axis)}, {self.any(axis)} : ({type}, {type})"
            longer = self.emit(f"tensor.concat dim(0) {pieces} -> {long}")
            part = self.pick(["[1] [{}] [1]", "[0] [{}] [2]"])
        else:
            long = f"tensor<{extent if extent == '?' else int(extent) + 2}xf64>"
            border = f"^bb0({self.name()}: index): tensor.yield {self.any('')} : f64"
            padding = f"low[1] high[1] {{ {border} }}"
            longer = self.emit(f"tensor.pad {self.any(axis)} {padding} : {type} to {long}")
            part = self.pick(["[0] [{}] [1]", "[2] [{}] [1]"])
        part = part.format(self.size(axis))
        return self.emit(f"tensor.extract_slice {longer}{part} : {long} to {type}"), axis

    def branch(self):
        shape = self.pick(SHAPES)
        if self.pick([False, True]):
            condition = self.is_large(self.any(""))
        else:
            condition = self.emit(f"arith.cmpi eq, {self.position('n')}, %c0 : index")
        result = self.emit(f"scf.if {condition} -> {self.type(shape)} {{")
        for closing in ("} else {", "}"):
            with self.scope():
                self.lines.append(f"scf.yield {self.any(shape)} : {self.type(shape)} {closing}")
        return result, shape

    def loop(self):
        shapes = self.draw(st.lists(st.sampled_from(SHAPES), min_size=1, max_size=3))
        carries, results = ([self.name() for _ in shapes] for _ in "ab")
        inits = ", ".join(f"{c} = {self.any(s)}" for c, s in zip(carries, shapes, strict=True))
        types, i = ", ".join(map(self.type, shapes)), self.name()
        if counted := self.pick([True, True, False]):
            start, stop = self.pick(self.indices), self.pick(["%c3", *self.indices])
            self.lines.append(
                f"{', '.join(results)} = scf.for {i} = {start} to {stop} "
                f"step %c{self.pick([1, 2])} iter_args({inits}) -> ({types}) {{"
            )
            if self.pick([False, False, True]):
                self.lines.append('"ad.checkpoint_loop"() : () -> ()')
        else:
            self.while_header(i, carries, shapes, inits, results)
        with self.scope(i, zip(carries, shapes, strict=True)):
            yielded = ", ".join(map(self.any, shapes))
            if not counted:
                yielded += f", {self.emit(f'arith.addi {i}, %c1 : index')}"
            self.lines.append(f"scf.yield {yielded} : {types}{', index' * (not counted)} }}")
        for result, shape in zip(results[1:], shapes[1:], strict=True):
            self.values[shape].append(result)
        return results[0], shapes[0]

    def while_header(self, i, carries, shapes, inits, results):
        """Runs once, and up to twice more while the first carry says so."""
        types, first = [*map(self.type, shapes), "index"], carries[0]
        listed = ", ".join(types)
        self.lines.append(
            f"{', '.join([*results, self.name()])} = scf.while ({inits}, {i} = %c0) "
            f": ({listed}) -> ({listed}) {{"
        )
        if shapes[0]:
            at = ", ".join(["%c0"] * len(shapes[0]))
            first = self.emit(f"tensor.extract {first}[{at}] : {types[0]}")
        limit = self.emit(f"arith.select {self.is_large(first)}, %c3, %c1 : index")
        goes_on = self.emit(f"arith.cmpi ult, {i}, {limit} : index")
        arguments = ", ".join(f"{v}: {t}" for v, t in zip([*carries, i], types, strict=True))
        self.lines.append(f"scf.condition({goes_on}) {', '.join([*carries, i])} : {listed}")
        self.lines.append(f"}} do {{ ^bb0({arguments}):")

    @contextmanager
    def scope(self, index=None, carries=()):
        outer = self.values, self.indices
        self.values = {shape: [*values] for shape, values in self.values.items()}
        self.indices = [*self.indices, index] if index else self.indices
        for carry, shape in carries:
            self.values[shape].append(carry)
        self.depth += 1
        self.statements(4)
        yield
        self.depth -= 1
        self.values, self.indices = outer

    def statements(self, most):
        kinds = ["elementwise", "broadcast", "reduction", "gather", "scatter", "read", "write"]
        kinds += ["read_line", "write_line", "prefix", "shift"]
        kinds += ["loop", "loop", "branch"] * (self.depth < MAX_DEPTH)
        for _ in range(self.draw(st.integers(most // 2, most))):
            value, shape = getattr(self, self.pick(kinds))()
            self.values[shape].append(value)


@st.composite
def programs(draw):
    writer = Writer(draw)
    writer.lines += [f"%c{k} = arith.constant {k} : index" for k in range(4)]
    writer.lines += [f"%{a} = tensor.dim %x{a}, %c0 : {writer.type(a)}" for a in "nm"]
    writer.statements(8)
    types = ", ".join(map(writer.type, SHAPES))
    arguments = ", ".join(f"%x{shape}: {writer.type(shape)}" for shape in SHAPES)
    results = ", ".join(writer.values[shape][-1] for shape in SHAPES)
    lines = [f"func.func @f({arguments}) -> ({types}) {{", *writer.lines]
    return Program("\n".join([*lines, f"return {results} : {types} }}"]), writer.sizes)
