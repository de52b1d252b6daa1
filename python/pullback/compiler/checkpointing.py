"""Holding the loops of loaded IR to the budget for tapes."""

from dataclasses import replace

from pullback.compiler.driver import Compilation, Variables
from pullback.compiler.limits import Limits
from pullback.dialect.budget import MOST_LEVELS, TapeBudget
from pullback.dialect.errors import OutOfMemory
from pullback.runtime.calling.results import Results


class Checkpointing:
    """Calls a function. Each time that memory runs out, one more level of loops is checkpointed."""

    def __init__(self, program: Compilation, variables: Variables | None = None) -> None:
        self._program, self._variables = program, variables
        self._compile(levels=0)

    def __call__(self, *arguments: object) -> Results:
        while True:
            try:
                return self.executable(*arguments)
            except OutOfMemory:
                if not self._checkpoint_more():
                    raise

    def fast(self, *arguments: object) -> Results | None:
        """As `Executable.fast`."""
        try:
            return self.executable.fast(*arguments)
        except OutOfMemory:
            if not self._checkpoint_more():
                raise
        return None

    def _checkpoint_more(self) -> bool:
        if may := self._levels < MOST_LEVELS and self._program.may_run_again():
            self._compile(self._levels + 1)
        return may

    def _compile(self, levels: int) -> None:
        budget = TapeBudget(Limits.current().tape_bytes if levels < MOST_LEVELS else None, levels)
        self.executable = replace(self._program, budget=budget).executable(self._variables)
        self._levels = levels
