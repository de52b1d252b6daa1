"""Every linalg op, named or generic, as accesses and a body."""

from collections.abc import Callable

from mlir import ir

from pullback.dialect import traits
from pullback.passes.analysis.shapes import dim
from pullback.passes.ir import types
from pullback.passes.ir.access import Access, accesses, is_structured
from pullback.passes.ir.clone import Mapping
from pullback.passes.ir.control import Values
from pullback.passes.ir.expr import Expr, Size, exprs
from pullback.passes.ir.walk import attribute, body, is_used, ops, replace, walk_all, yielded


class Structured:
    """A view of a linalg op that has indexing maps and a body."""

    def __init__(self, op: ir.Operation) -> None:
        found = accesses(op)
        assert found is not None, f"'{op.name}' is not a structured op"
        self.op = op
        self.loops, self.operands = found
        segments = attribute(op, "operandSegmentSizes")
        outputs = len(yielded(body(op))) if segments is None else segments[1]
        inputs = len(self.operands) - outputs  # an op that only checks has no outputs
        self.ins, self.outs = self.operands[:inputs], self.operands[inputs:]
        self.body = body(op)
        self.arguments = exprs(self.body.arguments)
        self.results = exprs(op.results)

    @staticmethod
    def matches(op: ir.Operation) -> bool:
        return is_structured(op) and len(op.regions) == 1

    @property
    def yielded(self) -> list[Expr]:
        return exprs(yielded(self.body))

    @property
    def accumulators(self) -> list[Expr]:
        """The body's arguments for the outputs."""
        return self.arguments[len(self.ins) :]

    def static_sizes(self) -> list[int | None]:
        sizes: list[int | None] = [None] * self.loops
        for value, indices in self.operands:
            for index, size in zip(indices, types.static_shape(value.type), strict=True):
                if isinstance(index, int) and size is not None:
                    sizes[index] = size
        return sizes

    def sizes(self) -> list[Size]:
        """The trip count of each loop, built at the insertion point unless it is static."""
        axes = {
            index: (value, axis)
            for value, indices in self.operands
            for axis, index in enumerate(indices)
            if isinstance(index, int)
        }
        static = self.static_sizes()
        return [dim(*axes[loop]) if size is None else size for loop, size in enumerate(static)]

    def reduced(self, out: Access) -> list[int]:
        """The loops along which an element of `out` may be visited more than once."""
        bare = out.bare
        return [d for d, size in enumerate(self.static_sizes()) if d not in bare and size != 1]

    def covers(self, out: Access) -> bool:
        """Whether the loops are known to visit every element of `out`."""
        sizes, loops = types.static_shape(out.value.type), self.static_sizes()
        moving = [index for index in out.indices if isinstance(index, int)]
        return (
            len(set(moving)) == len(moving)
            and all(isinstance(i, int) or s == 1 for i, s in zip(out.indices, sizes, strict=True))
            and all(size for loop, size in enumerate(loops) if loop not in moving)
        )

    def reads(self, operand: int) -> bool:
        return is_used(self.arguments[operand])

    def replay(
        self, mapping: Mapping, arguments: Values, index: Callable[[int], Expr] | None = None
    ) -> list[ir.Operation]:
        """Copies the body, without its yield, to the insertion point.

        `index` says what a loop's position is there, if the loops are numbered differently.
        """
        mapping.bind(self.arguments, arguments)
        copies = []
        for op in ops(self.body)[:-1]:
            if index and op.name == "linalg.index":
                mapping[op.result] = index(attribute(op, "dim").value)
            else:
                copies.append(mapping.clone(op))
        if index:
            _renumber_nested_indices(copies, index)
        return copies


def _renumber_nested_indices(copies: list[ir.Operation], index: Callable[[int], Expr]) -> None:
    inside = walk_all(op for op in copies if len(op.regions))
    nested = walk_all(op for op in inside if op.name in traits.LINALG and len(op.regions))
    theirs = {op.result for op in nested if op.name == "linalg.index"}
    for op in [op for op in inside if op.name == "linalg.index" and op.result not in theirs]:
        with ir.InsertionPoint(op):
            replace(op, [index(attribute(op, "dim").value)])
