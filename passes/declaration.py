"""One class declares a pass, and yields its name, options and help."""

from dataclasses import MISSING, Field, dataclass, field
from typing import Any, ClassVar, dataclass_transform

from mlir import ir

PASSES: dict[str, type["Pass"]] = {}


def option(doc: str, *, default: Any = MISSING) -> Any:
    """A pass option. Its annotation says how text is parsed; `in_axes` is spelled `in-axes`."""
    return field(default=default, metadata={"doc": doc})


@dataclass_transform(frozen_default=True, field_specifiers=(option,))
class Pass:
    """A module pass written in Python, as a dataclass of its options."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    flag: ClassVar[str]

    def __init_subclass__(cls, flag: str | None = None) -> None:
        dataclass(frozen=True)(cls)
        if flag:
            cls.flag = flag
            PASSES[flag] = cls

    def run(self, module: ir.Operation) -> None:
        """Rewrites `module` in place, inside its context. Raises `Error` on bad input."""
        raise NotImplementedError
