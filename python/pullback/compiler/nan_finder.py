"""Finding the op that made a NaN, by running a program again with tags."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pullback.compiler.driver import Compilation, Variables
from pullback.runtime import nans
from pullback.runtime.calling.results import Results


class NanFinder:
    """Runs a program, and raises if one of its first `count` results has a NaN.

    Tagged code is slow, so it runs only once `usual` has returned one. A program that must not
    run twice has no `usual`.
    """

    def __init__(
        self,
        program: Compilation,
        usual: Callable[..., Results] | None,
        variables: Variables | None = None,
        count: int | None = None,
    ) -> None:
        self._program, self._usual = replace(program, pipeline="nans"), usual
        self._variables, self._count = variables, count

    def __call__(self, *arguments: Any) -> Results:
        if self._usual and not nans.any_nan(results := self._usual(*arguments)):
            return results
        tagged = self._program.executable(self._variables)
        results = tagged(*arguments)
        written = [arguments[k] for k in tagged.signature.written]
        nans.raise_for_nans([*results[: self._count], *written], arguments)
        return results
