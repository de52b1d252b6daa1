"""Ordering the loops of a statement, before it is known which others will share them."""

from collections.abc import Sequence

from pullback.dialect.value import Value
from pullback.passes.analysis.extents import Extent, Extents, estimate
from pullback.passes.cpu import tuning
from pullback.passes.cpu.formulas import nodes
from pullback.passes.cpu.formulas.nodes import Formula
from pullback.passes.cpu.formulas.rewriting import loads
from pullback.passes.cpu.loops.statements import Store, separates, separating_axes


class LoopOrder:
    """Orders the statements of one block, each with an eye on those before it."""

    def __init__(self, extents: Extents) -> None:
        self._extents = extents
        self._channels: dict[Value, int] = {}  # buffers, each with the axis that was outermost

    def choose(
        self, stores: Sequence[Store], loops: Sequence[int], space: Sequence[Extent]
    ) -> tuple[list[int], int]:
        """The loops as memory has them, those that tasks can divide first; and how many can."""
        divisible = [d for d in loops if all(self._is_divisible(s, d, space) for s in stores)]
        reads = sorted(loads(store.value for store in stores), key=lambda node: node.serial)
        accesses = [*(store.target for store in stores), *reads]
        if model := next((a for a in accesses if separates(a, loops)), None):
            divisible.sort(key=lambda loop: separating_axes(model, loop))
        elif image := next((a for a in accesses if all(map(a.moves_with, loops))), None):
            divisible.sort(key=lambda loop: _place_under_window(image, loop, space))
        else:
            divisible.sort(key=lambda loop: not _is_deep(stores, loop, space))
        if (channel := self._channel(stores, reads, divisible, space)) is not None:
            divisible.sort(key=lambda loop: loop != channel)
            for place in (store.target for store in stores):
                for axis in separating_axes(place, channel):
                    self._channels[place.data.value] = axis
        return divisible + [d for d in loops if d not in divisible], len(divisible)

    def _is_divisible(self, store: Store, loop: int, space: Sequence[Extent]) -> bool:
        if separating_axes(store.target, loop):
            return True
        results = estimate(self._extents.shape(store.target.data.value))
        return store.combiner is not None and results * tuning.TERMS_TO_SPLIT <= estimate(space)

    def _channel(
        self,
        stores: Sequence[Store],
        reads: Sequence[Formula],
        order: Sequence[int],
        space: Sequence[Extent],
    ) -> int | None:
        """A middle loop to run outermost, as it is all that a reduction keeps.

        Whatever reads the result does the same, so a batch norm is one cluster over its channels.
        """
        for store in stores:
            kept = [d for d in order if store.target.moves_with(d)]
            if len(kept) == 1 and kept[0] != order[0]:
                plane = estimate(space[d] for d in order[order.index(kept[0]) + 1 :])
                if plane >= tuning.MIN_PLANE and estimate([space[kept[0]]]) >= tuning.MIN_CHANNELS:
                    return kept[0]
        for load in reads:
            if (axis := self._channels.get(load.data.value)) is not None:
                index = load.args[axis]
                if index.kind == nodes.LOOP and index.data in (order[:-1] or order):
                    return int(index.data)
        return None


def _is_deep(stores: Sequence[Store], loop: int, space: Sequence[Extent]) -> bool:
    """Whether a loop is the long sum of a small product. In tiles, that reads its factors once."""
    depth = estimate([space[loop]])
    is_summed = not any(store.target.moves_with(loop) for store in stores)
    return (
        is_summed
        and depth >= tuning.DEEP_SUM
        and estimate(space) <= depth * tuning.DEEP_SUM_RESULTS
    )


def _place_under_window(image: Formula, loop: int, space: Sequence[Extent]) -> tuple[bool, int]:
    """Loops go as the axes that they move, except that those of a small window go inside."""
    axis = next(k for k, index in enumerate(image.args) if index.moves_with(loop))
    sharing = [d for d in range(len(space)) if image.args[axis].moves_with(d)]
    size, longest = estimate([space[loop]]), max(estimate([space[d]]) for d in sharing)
    return size < longest and size <= tuning.SMALL_WINDOW, axis
