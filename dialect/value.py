"""`Value` is `ir.Value` for annotations: the stubs make that class generic in its type."""

from typing import TYPE_CHECKING, Any, TypeAlias

from mlir import ir

if TYPE_CHECKING:
    Value: TypeAlias = ir.Value[Any]
else:
    Value = ir.Value
