"""Objects of ours that stand for a library's, and hold traced arrays where those hold ndarrays."""

from typing import Any, ClassVar

from pullback.dialect.errors import NoAttribute
from pullback.frontends.python.session import session
from pullback.trace.table import untraceable


class Counterpart:
    """Once made, it never changes. `kind` is the library's class."""

    __array_ufunc__: ClassVar[None] = None  # so that an array leaves its operators to this class

    def __init__(self, kind: type) -> None:
        self.kind = kind
        session().bear(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "kind" or not hasattr(self.kind, name):
            raise AttributeError(f"a traced {type(self).__name__} has no attribute '{name}'")
        raise NoAttribute(untraceable(f"{self.kind.__name__}.{name}").message)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise untraceable(f"setting {self.kind.__name__}.{name}")
        super().__setattr__(name, value)
