"""`jit`: trace once for each signature, and keep the machine code."""

import inspect
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from pullback.runtime.arrays import as_array
from pullback.trace import trees
from pullback.trace.dispatch import Indirect
from pullback.trace.errors import BadAxis, BadType, BadValue, user_place
from pullback.trace.graph import Spec
from pullback.trace.nesting import ARGUMENT, is_array
from pullback.trace.primitives import asarray
from pullback.trace.staging import DECLINED, SYMBOLS, Staged, Staging, symbol_for
from pullback.trace.state import state
from pullback.trace.tracer import Tracer
from pullback.transforms.wrapping import Function, Transformed, as_positions

_SIGNATURES_KEPT = 256
_COMPILES_BEFORE_WARNING = 8
_NUMBERS = (bool, int, float)


class RecompileWarning(UserWarning):
    """A jitted function is compiled again and again, because an argument keeps changing."""


def jit(
    fun: Function | None = None,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Iterable[str] = (),
    dynamic_axes: Mapping[int | str, int | Sequence[int]] | None = None,
) -> Any:
    """Compiles `fun` at its first call with each set of shapes and dtypes.

    Python numbers are run-time values. Strings, and the hashable arguments that `static_argnums`
    and `static_argnames` name, are compiled in, as are the ordinary arrays and numbers that `fun`
    captures: use a `Parameter` for one that changes.

    `dynamic_axes` maps an argument's position or name to the axes, of every array in it, whose
    size may change without a new compile: `{"x": 0, "labels": 0}`.

    `jit(fun).lower(*args)` gives the compiled function for those arguments, with its IR.
    """
    options: dict[str, Any] = {
        "static_argnums": as_positions(static_argnums, "static_argnums"),
        "static_argnames": (
            (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)
        ),
        "dynamic_axes": dict(dynamic_axes or {}),
    }
    return (lambda fun: Jitted(fun, **options)) if fun is None else Jitted(fun, **options)


class Static:
    """An argument that is compiled in. Values that Python calls equal may still differ here."""

    def __init__(self, value: Any, name: int | str) -> None:
        self.value = value
        self._key = _exactly(value)
        try:
            self._hash = hash(self._key)
        except TypeError:
            raise BadType(
                f"static argument {name!r} must be hashable, got a {type(value).__name__}; "
                "pass a tuple, or leave it out of static_argnums"
            ) from None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key

    def __repr__(self) -> str:
        return repr(self.value)


def _exactly(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value), *map(_exactly, value)
    if isinstance(value, Indirect):
        return id(value)
    return type(value), repr(value) if isinstance(value, float) else value


class Signature(NamedTuple):
    """What a compiled program depends on. A leaf is `(shape, dtype)`, a number's type or Static."""

    modes: int
    structure: trees.Structure
    leaves: tuple[Any, ...]


class Compiled(NamedTuple):
    """A call `is_plain` if it is positional with nothing static. Bare leaves have no `nesting`."""

    staged: Staged
    modes: int
    is_plain: bool
    nesting: trees.Structure

    @classmethod
    def of(cls, staged: Staged, signature: Signature) -> "Compiled":
        args, kwargs = signature.structure.children()
        has_static = any(isinstance(leaf, Static) for leaf in signature.leaves)
        is_plain = not has_static and not kwargs.num_children
        return cls(staged, signature.modes, is_plain, None if args.is_one_level() else args)


class Jitted(Transformed):
    def __init__(self, function: Function, **options: Any) -> None:
        super().__init__(jit, function, **options)
        names = _positional_names(function)
        statics = [*options["static_argnums"], *options["static_argnames"]]
        self._names = names
        self._static = {alias for key in statics for alias in self._aliases(key)}
        self._dynamic = {
            alias: as_positions(axes, "each value of dynamic_axes")
            for key, axes in options["dynamic_axes"].items()
            for alias in self._aliases(key)
        }
        self._programs: dict[Any, Compiled] = {}
        self._last_call: Compiled | None = None
        self._compiles = 0
        self._last: Signature | None = None

    def _aliases(self, key: int | str) -> list[int | str]:
        """An argument's position and its name."""
        names = self._names
        if isinstance(key, int) and -len(names) <= key < len(names):
            return [key % len(names), names[key]]
        if isinstance(key, str) and key in names:
            return [names.index(key), key]
        if not _accepts(self.__wrapped__, key):
            raise BadValue(f"{self.__name__} has no argument {key!r}")
        return [key]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if state.scope is not None:
            return self.trace(*args, **kwargs)
        # Most calls are like the last one, which native code can check faster than we can.
        if (last := self._last_call) and last.modes == state.modes and not kwargs:
            leaves, nesting = (args, None) if last.nesting is None else trees.flatten(args)
            if nesting == last.nesting:
                result = last.staged.if_like_before(leaves)
                if result is not DECLINED:
                    return result
        compiled, arguments = self._compiled(args, kwargs)
        self._last_call = compiled if compiled.is_plain else None
        return compiled.staged(arguments)

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        """The function that such a call runs, as `pullback.load` would give it.

        It takes the arrays among the arguments, then those that were captured, and returns the
        arrays of the result.
        """
        return self._compiled(args, kwargs)[0].staged.program.function

    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        """Inside another trace there is nothing to compile: the function joins that trace."""

        def passed(key: int | str, argument: Any) -> Any:
            return argument if key in self._static else trees.map_leaves(_read_only, argument)

        named = {name: passed(name, argument) for name, argument in kwargs.items()}
        result = self.__wrapped__(*(passed(*entry) for entry in enumerate(args)), **named)
        return trees.map_leaves(lambda x: x.copied() if isinstance(x, Tracer) else x, result)

    def _compiled(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Compiled, list[Any]]:
        if self._static:
            args = [Static(a, k) if k in self._static else a for k, a in enumerate(args)]
            kwargs = {k: Static(a, k) if k in self._static else a for k, a in kwargs.items()}
        leaves, structure = trees.flatten((args, kwargs))
        keys: list[Any] = [(a.shape, a.dtype) if type(a) is ndarray else None for a in leaves]
        if None in keys:
            leaves = self._classify(leaves, keys, structure)
        if self._dynamic:
            self._forget_sizes(keys, args, kwargs)
        key = state.modes, structure, tuple(keys)
        if (compiled := self._programs.get(key)) is None:
            compiled = Compiled.of(self._stage(signature := Signature(*key)), signature)
            self._keep(key, compiled)
        return compiled, leaves

    def _classify(
        self, leaves: list[Any], keys: list[Any], structure: trees.Structure
    ) -> list[Any]:
        """Fills in the missing `keys`, and returns the leaves that are run-time values."""
        arguments = []
        for k, leaf in enumerate(leaves):
            if keys[k] is not None:
                arguments.append(leaf)
            elif type(leaf) in _NUMBERS:
                keys[k] = type(leaf)
                arguments.append(leaf)
            elif isinstance(leaf, (Static, Indirect, *SYMBOLS)):
                keys[k] = leaf if isinstance(leaf, Static) else Static(leaf, k)
            elif is_array(leaf):
                if isinstance(leaf, Tracer):
                    leaf.node.check_visible()
                arguments.append(array := as_array(leaf))
                keys[k] = array.shape, array.dtype
            else:
                raise BadType(
                    f"argument {self._describe(structure, k)} of {self.__name__} is a "
                    f"{type(leaf).__name__}, not an array; name it in static_argnums or "
                    "static_argnames, or make its class a dataclass"
                )
        return arguments

    def _forget_sizes(
        self, keys: list[Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        end = 0
        named: list[tuple[Any, Any]] = [*enumerate(args), *kwargs.items()]
        for name, argument in named:
            start, end = end, end + len(trees.flatten(argument)[0])
            for k in range(start, end) if name in self._dynamic else ():
                if isinstance(keys[k], tuple) and (shape := list(keys[k][0])):
                    for axis in self._dynamic[name]:
                        if not -len(shape) <= axis < len(shape):
                            raise BadAxis(
                                f"dynamic_axes names axis {axis} of argument {name!r}, "
                                f"which holds an array of rank {len(shape)}"
                            )
                        shape[axis] = None
                    keys[k] = tuple(shape), keys[k][1]

    def _stage(self, signature: Signature) -> Staged:
        trace = Staging(eager=False)

        def traced(key: Any) -> Any:
            if isinstance(key, Static):
                return key.value
            if isinstance(key, type):
                return trace.argument(Spec((), np.dtype(key)), weak=True)
            return trace.argument(Spec(*key))

        with trace.running():
            args, kwargs = signature.structure.unflatten(map(traced, signature.leaves))
            staged = trace.finish(self.__wrapped__(*args, **kwargs), symbol_for(self))
        self._compiles += 1
        if self._compiles == _COMPILES_BEFORE_WARNING and self._last:
            self._warn(self._last, signature)
        self._last = signature
        return staged

    def _keep(self, key: Any, compiled: Compiled) -> None:
        if len(self._programs) >= _SIGNATURES_KEPT:
            self._programs = dict(list(self._programs.items())[_SIGNATURES_KEPT // 4 :])
        self._programs[key] = compiled

    def _describe(self, structure: trees.Structure, leaf: int) -> str:
        _, key, *steps = structure.paths()[leaf]
        name = self._names[key] if isinstance(key, int) and key < len(self._names) else key
        return f"'{name}{''.join(f'[{step!r}]' for step in steps)}'"

    def _warn(self, old: Signature, new: Signature) -> None:
        cause = "the structure of its arguments, or the gradient mode, keeps changing"
        pairs = zip(old.leaves, new.leaves, strict=True) if old.structure == new.structure else ()
        for k, (before, now) in enumerate(pairs):
            if before != now:
                is_static = isinstance(now, Static)
                before, now = (
                    Spec(*key) if isinstance(key, tuple) else key for key in (before, now)
                )
                remedy = "pass it as an array" if is_static else "name the axis in dynamic_axes"
                name = self._describe(new.structure, k)
                cause = f"argument {name} changed from {before} to {now}; {remedy}"
                break
        message = f"{self.__name__} has been compiled {self._compiles} times: {cause}"
        file, line, _ = user_place() or (__file__, 0, 0)
        warnings.warn_explicit(message, RecompileWarning, file, line)


def _read_only(leaf: Any) -> Any:
    if not isinstance(leaf, Tracer | ndarray):
        return leaf
    alias = asarray(leaf).copied()
    alias.frozen = ARGUMENT
    return alias


def _parameters(function: Function) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None


def _positional_names(function: Function) -> list[str]:
    return [p.name for p in _parameters(function) or () if p.kind <= p.POSITIONAL_OR_KEYWORD]


def _accepts(function: Function, key: int | str) -> bool:
    """Whether an argument that is none of the named positional ones can be passed."""
    if (parameters := _parameters(function)) is None:
        return True
    if isinstance(key, int):
        return key >= 0 and any(p.kind == p.VAR_POSITIONAL for p in parameters)
    return any(p.name == key or p.kind == p.VAR_KEYWORD for p in parameters)
