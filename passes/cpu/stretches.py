"""Keeping LLVM's time linear. It grows much faster with the length of a stretch of arithmetic."""

from collections.abc import Iterator

from mlir import ir

from pullback.dialect import traits
from pullback.dialect.traits import Trait
from pullback.dialect.value import Value
from pullback.passes.builders.buffers import allocate
from pullback.passes.builders.native.addresses import advance, word
from pullback.passes.builders.native.memrefs import address_of
from pullback.passes.cpu.elementary.expand import FUNCTIONS, OUT_OF_LINE
from pullback.passes.cpu.kernels import KERNEL_PREFIX
from pullback.passes.cpu.memory.lifetimes import static_bytes
from pullback.passes.declaration import Pass
from pullback.passes.ir import types
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, create, emit, integer_attribute
from pullback.passes.ir.functions import Symbols, advise, as_callee, call
from pullback.passes.ir.walk import before, blocks, captures, ops, producer, walk

# A block is long if it costs this many ops once its elementary functions are inlined.
LONG, _ELEMENTARY_OPS = 3000, 40
_SHORTEST, _LONGEST = 8, 200
_MOVABLE = Trait(
    traits.ELEMENTWISE, traits.CHECK, traits.LOAD, traits.STORE, "affine.apply vector.broadcast"
)


class SplitBlocks(Pass, flag="ad-split-blocks"):
    """Moves the arithmetic of a very long block into short functions, which share a buffer."""

    def run(self, module: ir.Operation) -> None:
        symbols = Symbols(module)
        holders = [op for op in walk(module)[1:] if len(op.regions)]
        for block in (block for op in holders for block in blocks(op)):
            if len(block.operations) > LONG // _ELEMENTARY_OPS:
                contents = ops(block)
                if sum(_ELEMENTARY_OPS if op.name in FUNCTIONS else 1 for op in contents) > LONG:
                    _split(symbols, contents)


def _split(symbols: Symbols, contents: list[ir.Operation]) -> None:
    stretches, staying = list[list[ir.Operation]](), list[ir.Operation]()
    for run in _runs(contents):
        if len(run) >= _SHORTEST:
            stretches.append(run)
        else:
            staying += run
    if not stretches:
        return
    inputs, needed_here = [*map(captures, stretches)], set(captures(staying))
    crossing = needed_here.union(*inputs)
    defined = [[x for op in run for x in op.results if x in crossing] for run in stretches]
    with before(stretches[0][0]):
        slots = _Spills([value for values in defined for value in values])
    reloaded: dict[Value, Value] = {}
    for stretch, used, outputs in zip(stretches, inputs, defined, strict=True):
        with before(stretch[0]):
            _call_as_function(symbols, stretch, used, slots)
            for value in filter(needed_here.__contains__, outputs):
                reloaded[value] = slots.load(value, address_of(slots.buffer))
    for value, copy in reloaded.items():
        value.replace_all_uses_with(copy)
    for op in reversed([op for stretch in stretches for op in stretch]):
        op.erase()


def _runs(contents: list[ir.Operation]) -> Iterator[list[ir.Operation]]:
    """The ops but for constants, in runs that can move. Any other op is a run by itself."""
    run: list[ir.Operation] = []
    for op in (op for op in contents if op.name != "arith.constant"):
        if op.name in _MOVABLE and all(map(_Spills.can_hold, op.results.types)):
            run.append(op)
            if len(run) == _LONGEST:
                yield run
                run = []
        else:
            yield from (run, [op])
            run = []


def _call_as_function(
    symbols: Symbols,
    stretch: list[ir.Operation],
    inputs: list[Value],
    slots: "_Spills",
) -> None:
    constants = [op for value in inputs if (op := producer(value, "arith.constant"))]
    passed = [x for x in inputs if x not in slots and not producer(x, "arith.constant")]

    def build(parameters: list[Expr]) -> Values:
        base, mapping = address_of(parameters[0]), Mapping().bind(passed, parameters[1:])
        mapping.clone_all(constants)
        for op in stretch:
            for value in op.operands:
                if value in slots and value not in mapping:
                    mapping[value] = slots.load(value, base)
            copy = mapping.clone(op)
            if op.name in FUNCTIONS:
                copy.attributes[OUT_OF_LINE] = ir.UnitAttr.get()
            for value in (value for value in op.results if value in slots):
                slots.store(value, mapping[value], base)
        return []

    arguments = [slots.buffer, *passed]
    name = symbols.fresh(f"{KERNEL_PREFIX}stretch")
    function = symbols.define(name, [value.type for value in arguments], build)
    advise(function, "noinline")
    call(as_callee(function), arguments)


class _Spills:
    """A place in one buffer for each value that leaves its stretch."""

    def __init__(self, values: list[Value]) -> None:
        self._offsets: dict[Value, int] = {}
        words = 0
        for value in values:
            self._offsets[value] = words
            words += -(-(static_bytes(value.type) or 1) // 8)
        self.buffer = allocate(ir.MemRefType.get([words], word()))

    @staticmethod
    def can_hold(type: ir.Type) -> bool:
        return not isinstance(type, ir.MemRefType) and types.rank(type) <= 1

    def __contains__(self, value: Value) -> bool:
        return value in self._offsets

    def load(self, value: Value, base: Value) -> Expr:
        element, address = types.element(value.type), advance(base, self._offsets[value])
        stored = types.with_element(value.type, word() if element == types.index() else element)
        return emit("llvm.load", stored, [address], alignment=integer_attribute(8)).astype(element)

    def store(self, value: Value, copy: Value, base: Value) -> None:
        if types.element(copy.type) == types.index():
            copy = Expr(copy).astype(word())
        address = advance(base, self._offsets[value])
        create("llvm.store", [], [copy, address], alignment=integer_attribute(8))
