"""Shrinking the buffers that pass values between the nests of a cluster."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from pullback.dialect.value import Value
from pullback.passes.analysis.extents import Extents, as_size, estimate
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula, Source
from pullback.passes.cpu.loops.buffers import allocate
from pullback.passes.cpu.loops.merging import Nest
from pullback.passes.cpu.loops.statements import Store
from pullback.passes.cpu.loops.tiling import Tiling
from pullback.passes.ir import types
from pullback.passes.ir.expr import Expr, Size

_MAX_STACK_BYTES = 64 * 1024


def keep_in_registers(nests: Sequence[Nest], private: Collection[Value]) -> None:
    """Drops the stores to `private` buffers that only their own nest reads."""
    fetched = {load.data.value for nest in nests for load in nest.fetched()}
    unread = {buffer for buffer in private if buffer not in fetched}

    def marked(store: Store) -> Store:
        return replace(store, kept=False) if store.target.data.value in unread else store

    for nest in nests:
        nest.statements = [replace(s, stores=[*map(marked, s.stores)]) for s in nest.statements]


@dataclass(frozen=True)
class Scratch:
    """One tile's worth of `buffer`: its `axes`, in that order, with only a strip of `tiled`."""

    buffer: Value
    tiled: int
    axes: Sequence[int]
    sizes: Sequence[Size]

    def allocate(self, copies: Size, *, on_stack: bool = False) -> Expr:
        return allocate([copies, *self.sizes], types.element(self.buffer.type), on_stack=on_stack)

    def moved(self, storage: Value, copy: Formula, row: Formula, access: Formula) -> Formula:
        """An access to the buffer, as one to that row of the strip in a copy in `storage`."""
        indices = [row if axis == self.tiled else access.args[axis] for axis in self.axes]
        return nodes.load(Source(storage, access.data.version), [copy, *indices])


def find_scratch(
    nests: Sequence[Nest], tiling: Tiling, private: Collection[Value], extents: Extents
) -> list[Scratch]:
    """The `private` buffers of which each tile touches a part of its own."""
    accesses: dict[Value, list[Formula]] = defaultdict(list)
    for access in (access for nest in nests for access in nest.in_memory()):
        if access.data.value in private:
            accesses[access.data.value].append(access)
    found, depth = [], len(tiling.sizes)
    for buffer, each in accesses.items():
        if (shared := _axes_of_shared_loops(each, depth)) is None:
            continue
        shape, tiled = extents.shape(buffer), shared[-1]
        rest = [axis for axis in range(len(shape)) if axis not in shared]
        is_looped = any(len(nest.space) > depth and buffer in nest.buffers for nest in nests)
        is_narrow = not is_looped and estimate(shape[axis] for axis in rest) <= tuning.NARROW_ROW
        axes = [*rest, tiled] if is_narrow else sorted([*rest, tiled])
        sizes = [tiling.rows if axis == tiled else as_size(shape[axis]) for axis in axes]
        found.append(Scratch(buffer, tiled, axes, sizes))
    return found


def fits_on_stack(scratch: Sequence[Scratch]) -> bool:
    is_static = all(isinstance(size, int) for each in scratch for size in each.sizes)
    bits = sum(estimate(s.sizes) * types.width(types.element(s.buffer.type)) for s in scratch)
    return is_static and bits // 8 <= _MAX_STACK_BYTES


def _axes_of_shared_loops(accesses: Sequence[Formula], depth: int) -> list[int] | None:
    """For each of the outer `depth` loops, an axis that every access indexes by just that loop."""
    columns = [set(column) for column in zip(*(access.args for access in accesses), strict=True)]
    wanted = [{nodes.loop(loop)} for loop in range(depth)]
    return [*map(columns.index, wanted)] if all(loop in columns for loop in wanted) else None
