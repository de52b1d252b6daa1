"""How much memory the tapes of a module's derivatives may take, as attributes of that module."""

from typing import NamedTuple

from mlir import ir

MOST_LEVELS = 3
_PREFIX = "pullback.tape_"


class TapeBudget(NamedTuple):
    """A loop whose tape needs more `bytes` fails as if out of memory, so its caller can try again.

    In a nest, so many `levels` of loops are checkpointed, from the outermost.
    """

    bytes: int | None = None
    levels: int = 0

    @classmethod
    def of(cls, module: ir.Operation) -> "TapeBudget":
        found = {
            name: module.attributes[_PREFIX + name]
            for name in cls._fields
            if _PREFIX + name in module.attributes
        }
        return cls(**{name: x.value for name, x in found.items() if isinstance(x, ir.IntegerAttr)})

    def attach(self, module: ir.Operation) -> None:
        for name, value in self._asdict().items():
            if value:
                module.attributes[_PREFIX + name] = ir.IntegerAttr.get(
                    ir.IntegerType.get_signless(64), value
                )
