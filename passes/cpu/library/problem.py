"""What a program hands to the contraction kernel."""

from typing import NamedTuple

from mlir import ir

from pullback.passes.builders.native.addresses import Int, word
from pullback.passes.builders.native.calls import call_c
from pullback.passes.builders.native.memory import Pointer, record
from pullback.passes.cpu.library.offsets import LoopGroup
from pullback.passes.ir.expr import Expr


def kernel_name(element: ir.Type) -> str:
    return f"pullback_contract_{element}"


class Problem(NamedTuple):
    """`out (+)= left * right`, for each position of the batch."""

    left: Pointer
    right: Pointer
    out: Pointer
    batch: LoopGroup
    rows: LoopGroup
    columns: LoopGroup
    depth: LoopGroup
    mask: Pointer
    accumulates: Expr

    def run(self) -> None:
        call_c(kernel_name(self.out.element), None, record(self.to_words()))

    def to_words(self) -> list[Int]:
        groups = (self.batch, self.rows, self.columns, self.depth)
        pointers = (self.left, self.right, self.out, *(group.words for group in groups), self.mask)
        return [*(address.to_word() for address in pointers), self.accumulates.astype(word())]

    @classmethod
    def read(cls, words: Pointer, element: ir.Type) -> "Problem":
        left, right, out = (Pointer.from_word(words.get(i), element) for i in range(3))
        batch, rows, columns, depth = (
            LoopGroup(Pointer.from_word(words.get(i), word())) for i in range(3, 7)
        )
        mask = Pointer.from_word(words.get(7), word())
        return cls(left, right, out, batch, rows, columns, depth, mask, words.get(8).ne(0))

    @property
    def shared(self) -> tuple[LoopGroup, LoopGroup, LoopGroup]:
        """The groups that threads may share. Depth never is, so their count changes no sum."""
        return self.batch, self.rows, self.columns
