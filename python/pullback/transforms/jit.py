"""`jit`: trace once for each signature, and keep the machine code."""

import copy
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any, Generic, TypeVar, overload

import numpy as np

from pullback.compiler.module import LoadedFunction
from pullback.dialect.errors import BadType, Error, GuardFailed, OutOfMemory, Place, user_place
from pullback.frontends.python.calls import call
from pullback.frontends.python.journal import CallJournal, journal
from pullback.frontends.python.session import Approach, is_limitation
from pullback.frontends.python.tiers import Arguments, Attempt, Failure, evaluate, settle
from pullback.trace import trees
from pullback.trace.dispatch import Indirect
from pullback.trace.labels import labels_of
from pullback.trace.nesting import is_array
from pullback.trace.primitives import plain_array
from pullback.trace.state import state
from pullback.trace.tracer import Tracer, is_weak
from pullback.transforms.shortcuts import Compiled, Shortcut
from pullback.transforms.signatures import CallSignature, Signatures
from pullback.transforms.wrapping import P, Transformed, as_positions

R = TypeVar("R")

_SIGNATURES_KEPT = 256
_VARIANTS_KEPT = 4  # of one signature, each for another state of what the function captures
_CAPTURES_CHANGE = "what it captures keeps changing, in shape or in kind; pass that as an argument"
_COMPILES_BEFORE_WARNING, _CALLS_BEFORE_JIT = 8, 3


class RecompileWarning(UserWarning):
    """A jitted function is compiled again and again, because something keeps changing."""


class SlowTierWarning(UserWarning):
    """A jitted function cannot be compiled once for all its calls."""


@overload
def jit(
    fun: Callable[P, R],
    *,
    static_argnums: int | Sequence[int] | None = ...,
    static_argnames: str | Iterable[str] | None = ...,
    dynamic_axes: Mapping[Any, int | Sequence[int]] | None = ...,
    strict: bool = ...,
) -> "Jitted[P, R]": ...
@overload
def jit(
    *,
    static_argnums: int | Sequence[int] | None = ...,
    static_argnames: str | Iterable[str] | None = ...,
    dynamic_axes: Mapping[Any, int | Sequence[int]] | None = ...,
    strict: bool = ...,
) -> "Callable[[Callable[P, R]], Jitted[P, R]]": ...
def jit(
    fun: Any = None,
    *,
    static_argnums: Any = None,
    static_argnames: Any = None,
    dynamic_axes: Any = None,
    strict: bool = False,
) -> Any:
    """Compiles `fun` at its first call with each set of shapes and dtypes.

    Python numbers are run-time values. Strings, and the hashable arguments that `static_argnums`
    and `static_argnames` name, are compiled in. Each call sees the globals, attributes and arrays
    that `fun` captures as they are then, and has its effects.

    If `fun` cannot be compiled for all its calls, each goes as it would without `jit`, after one
    warning with the line and the reason. With `strict`, that is an error.

    `dynamic_axes` maps an argument's position or name to the axes, of every array in it, whose
    size may change without a new compile: `{"x": 0, "labels": 0}`.

    `jit(fun).lower(*args)` gives the compiled function for those arguments, with its IR.
    """
    if not isinstance(dynamic_axes, Mapping | None):
        raise BadType(
            f"dynamic_axes maps arguments to axes, as in {{'x': 0}}, got {dynamic_axes!r}"
        )
    names = [static_argnames] if isinstance(static_argnames, str) else static_argnames
    positions = () if static_argnums is None else static_argnums
    wrap = partial(
        Jitted,
        static_argnums=as_positions(positions, "static_argnums"),
        static_argnames=tuple(names or ()),
        dynamic_axes=dict(dynamic_axes or {}),
        strict=bool(strict),
    )
    return wrap if fun is None else wrap(fun)


class Jitted(Transformed, Generic[P, R]):
    def __init__(self, function: Callable[P, R], **options: Any) -> None:
        super().__init__(jit, function, **options)
        static = [*options["static_argnums"], *options["static_argnames"]]
        self._signatures = Signatures(function, self.__name__, static, options["dynamic_axes"])
        self._programs: dict[CallSignature, list[Compiled]] = {}
        self._refusals: dict[CallSignature, Exception] = {}
        self._changes: Counter[Any] = Counter()  # of each captured number
        self._varying: frozenset[Any] = frozenset()
        self._has_warned = False
        self._shortcut: Shortcut | None = None
        self._compiles = 0

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R
        if state.scope is not None:
            result = self.trace(*args, **kwargs)
            return result
        # Most calls are like the last one, which native code can check faster than we can.
        if (last := self._shortcut) is not None and last.modes == state.modes:
            leaves = last.leaves(args, kwargs) if last.leaves else None if kwargs else args
            try:
                holds = last.holds is None or last.holds()
                if holds and leaves is not None and (results := last.fast(*leaves)) is not None:
                    result = last.rebuild(results)
                    return result
            except Exception as error:
                if not isinstance(error, GuardFailed | OutOfMemory) and Attempt.holding(last.holds):
                    raise
        with CallJournal():
            result = self._call((args, kwargs))
        return result

    def _call(self, arguments: Arguments) -> Any:
        signature, values = self._signatures.of(*arguments)
        if (refusal := self._refusals.get(signature)) is not None:
            return self._slowly(arguments, refusal)
        compiled = None

        def attempt(plan: Approach) -> Any:
            nonlocal compiled
            if compiled is not None:
                self._programs.pop(signature, None)
            compiled = self._compiled(signature, arguments, plan)
            result = compiled.attempt.run(arguments, values)
            self._shortcut = compiled.shortcut()
            return result

        try:
            return settle(attempt, Approach())
        except Failure as failure:
            error, is_final = failure.error, failure.final
        if is_final:
            raise error
        if compiled is None and is_limitation(error):
            self._refusals[signature] = error = _without_frames(error, self._options["strict"])
        journal().rewind()
        return self._slowly(arguments, error, compiled and compiled.attempt.foreseen(error))

    def _slowly(self, arguments: Arguments, cause: Exception, foreseen: Any = None) -> Any:
        """A call as it goes without `jit`. Compiled code has `foreseen` that it raises."""
        if self._options["strict"] and is_limitation(cause) and not foreseen:
            raise cause
        function, (args, kwargs) = self.__wrapped__, arguments
        if isinstance(function, Transformed) or journal().has_shown:
            try:
                result = evaluate(function, args, kwargs)
            except Error as error:
                raise (foreseen or error) if is_limitation(error) else error from None
        else:
            args, kwargs = trees.replace_leaves(_as_numpy, arguments)
            result = trees.replace_leaves(_returned, function(*args, **kwargs))
        if self._options["strict"]:
            raise cause
        if not self._has_warned:
            self._has_warned, reason = True, getattr(cause, "message", cause)
            message = f"{self.__name__} runs as it would without jit, since {reason}"
            self._warn(message, SlowTierWarning, getattr(cause, "place", None))
        return result

    def lower(self, /, *args: P.args, **kwargs: P.kwargs) -> LoadedFunction:
        """The function that such a call runs, as `pullback.load` would give it.

        It takes the arrays and numbers among the arguments, and returns those of the result. It is
        a snapshot: what was captured or drawn is a constant in it, a Parameter too, and it neither
        prints nor writes outside itself.
        """
        return self.snapshot(args, kwargs)[0].staged.function()

    def jit_alike(self, outer: Transformed, *, same_axes: bool) -> Callable[..., Any]:
        return Jitted(outer, **self._options | ({} if same_axes else {"dynamic_axes": {}}))

    def snapshot(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Attempt, list[Any]]:
        """Traces for such a call, past the cache, and gives the arguments that are not static."""
        signature, values = self._signatures.of(*(arguments := (tuple(args), kwargs)))
        attempt = partial(Attempt, self.__wrapped__, arguments, signature.arguments)
        try:
            with CallJournal():
                return settle(attempt, Approach(snapshot=True)), values
        except Failure as failure:
            raise failure.error from None

    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        """Inside another trace there is nothing to compile: the function joins that trace."""
        return trees.replace_leaves(_returned, call(self.__wrapped__, *args, **kwargs))

    def _compiled(self, signature: CallSignature, arguments: Arguments, plan: Approach) -> Compiled:
        variants = self._programs.get(signature, [])
        for compiled in variants:
            if Attempt.holding(compiled.attempt.holds):
                return compiled
        for source in variants[0].attempt.changed_numbers() if variants else ():
            self._changes[source.key] += 1
            # An integer is often a size or a count, which is worth compiling in.
            if (
                isinstance(source.value, float | complex | np.inexact)
                or self._changes[source.key] > 1
            ):
                self._varying |= {source.key}
        plan = replace(plan, varying=self._varying)
        attempt = Attempt(self.__wrapped__, arguments, signature.arguments, plan)
        self._keep(signature, compiled := Compiled.of(attempt, signature, *arguments), variants)
        return compiled

    def _keep(self, signature: CallSignature, compiled: Compiled, seen: list[Compiled]) -> None:
        programs = list(self._programs.items())  # in one step, as other threads may be here too
        if len(self._programs.get(signature, ())) > len(seen):
            return  # another thread was first, which is no recompile
        self._programs[signature] = [compiled, *seen[: _VARIANTS_KEPT - 1]]
        if len(programs) >= _SIGNATURES_KEPT:
            self._programs.pop(programs[0][0], None)
        self._compiles += 1
        if self._compiles == _COMPILES_BEFORE_WARNING and programs:
            cause = (
                _CAPTURES_CHANGE if seen else self._signatures.change(programs[-1][0], signature)
            )
            message = f"{self.__name__} has been compiled {self._compiles} times: {cause}"
            self._warn(message, RecompileWarning, None)

    def _warn(self, message: str, category: type[Warning], place: Place | None) -> None:
        file, line, _ = place or user_place() or (__file__, 0, 0)
        warnings.warn_explicit(message, category, file, line)


class Unasked(Jitted[..., Any]):
    """The `jit` that a transform takes up by itself, for calls that it has seen a few times."""

    def __init__(self, transformed: Transformed) -> None:
        super().__init__(
            transformed, static_argnums=(), static_argnames=(), dynamic_axes={}, strict=False
        )
        self._calls: Counter[int] = Counter()  # by hash, which keeps no argument alive

    @staticmethod
    def shared_by(transformed: Transformed, options: Hashable) -> "Unasked":
        """A loop may well call `grad(f)(x)`, so `f` keeps this for every `grad(f)`."""
        function = transformed.__wrapped__
        is_plain = isinstance(function, FunctionType)
        kept = vars(function).setdefault("_pullback", _Unpickled()) if is_plain else {}
        key = function if is_plain else None, options
        found: Unasked = kept.get(key) or kept.setdefault(key, Unasked(transformed))
        return found

    def _call(self, arguments: Arguments) -> Any:
        if len(self._calls) > _SIGNATURES_KEPT:
            self._calls.clear()
        try:
            self._calls[key := hash(self._signatures.of(*arguments)[0])] += 1
        except Error:  # `jit` takes no such arguments
            key = 0
        # A compile costs far more than a trace, so one that is not reused is given up.
        if self._calls[key] < _CALLS_BEFORE_JIT or self._compiles >= _COMPILES_BEFORE_WARNING:
            return evaluate(self.__wrapped__, *arguments)
        return super()._call(arguments)

    def _warn(self, message: str, category: type[Warning], place: Place | None) -> None:
        pass


class _Unpickled(dict[Any, Unasked]):
    def __reduce__(self) -> Any:
        return _Unpickled, ()


def _without_frames(error: Exception, is_raised: bool) -> Exception:
    """An error to keep. Its traceback would keep the arguments of a call alive."""
    return error if is_raised else copy.copy(error)


def _as_numpy(leaf: Any) -> Any:
    is_foreign = is_array(leaf) and not isinstance(
        leaf, int | float | complex | np.generic | Indirect
    )
    return plain_array(leaf) if is_foreign and not labels_of(leaf) else leaf


def _returned(leaf: Any) -> Any:
    """As compiled code returns it: a new array, and a NumPy scalar for a Python number."""
    if isinstance(leaf, Tracer):
        return Tracer(leaf.node)
    return np.array(leaf)[()] if is_weak(leaf) or isinstance(leaf, np.ndarray) else leaf
