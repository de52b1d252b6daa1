"""The draws and the output of one call, so that a slower tier can take it over halfway.

Generators are then set back, and what has been shown is not shown again.
"""

import random
import threading
from collections.abc import Callable
from typing import Any

import numpy as np


class CallJournal:
    def __init__(self) -> None:
        self.streams: dict[object, Any] = {}  # the generators that the function itself made
        self._states: dict[int, Callable[[], None]] = {}
        self._shown = self._reached = 0

    def __enter__(self) -> "CallJournal":
        self._outer, _current.journal = _current.journal, self
        return self

    def __exit__(self, *_: object) -> None:
        _current.journal = self._outer

    @property
    def has_shown(self) -> bool:
        return self._shown > 0

    def show(self, output: Callable[[], object]) -> None:
        self._reached += 1
        if self._reached > self._shown:
            self._shown += 1
            output()

    def drawing(self, generator: Any) -> None:
        if id(generator) not in self._states:
            self._states[id(generator)] = _restorer(generator)

    def rewind(self) -> None:
        for restore in self._states.values():
            restore()
        self._states, self.streams, self._reached = {}, {}, 0


def _restorer(generator: Any) -> Callable[[], None]:
    if isinstance(generator, random.Random):
        state: Any = generator.getstate()
        return lambda: generator.setstate(state)
    if isinstance(generator, np.random.RandomState):
        state = generator.get_state(legacy=False)
        return lambda: generator.set_state(state)
    state = generator.bit_generator.state
    return lambda: setattr(generator.bit_generator, "state", state)


class _Current(threading.local):
    journal: CallJournal | None = None


_current = _Current()


def journal() -> CallJournal:
    return _current.journal or CallJournal()
