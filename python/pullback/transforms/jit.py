"""`jit`: trace once for each signature, and keep the machine code."""

import functools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar, overload

import numpy as np

from pullback.compiler.module import LoadedFunction
from pullback.dialect.errors import BadType, user_place
from pullback.runtime.calling.results import Results
from pullback.trace import trees
from pullback.trace.nesting import ARGUMENT
from pullback.trace.primitives import asarray
from pullback.trace.staging import Staged, Staging, symbol_for
from pullback.trace.state import state
from pullback.trace.tracer import Tracer, is_weak
from pullback.trace.trees import Static
from pullback.transforms.signatures import CallSignature, Key, Signatures
from pullback.transforms.wrapping import P, Transformed, as_positions

R = TypeVar("R")

_ATOMS = (bool, int, str)  # equal ones of the same type are alike in every way
_SIGNATURES_KEPT = 256
_COMPILES_BEFORE_WARNING = 8


class RecompileWarning(UserWarning):
    """A jitted function is compiled again and again, because an argument keeps changing."""


@overload
def jit(
    fun: Callable[P, R],
    *,
    static_argnums: int | Sequence[int] | None = ...,
    static_argnames: str | Iterable[str] | None = ...,
    dynamic_axes: Mapping[Any, int | Sequence[int]] | None = ...,
) -> "Jitted[P, R]": ...
@overload
def jit(
    *,
    static_argnums: int | Sequence[int] | None = ...,
    static_argnames: str | Iterable[str] | None = ...,
    dynamic_axes: Mapping[Any, int | Sequence[int]] | None = ...,
) -> "Callable[[Callable[P, R]], Jitted[P, R]]": ...
def jit(
    fun: Any = None,
    *,
    static_argnums: Any = None,
    static_argnames: Any = None,
    dynamic_axes: Any = None,
) -> Any:
    """Compiles `fun` at its first call with each set of shapes and dtypes.

    Python numbers are run-time values. Strings, and the hashable arguments that `static_argnums`
    and `static_argnames` name, are compiled in, as are the ordinary arrays and numbers that `fun`
    captures: use a `Parameter` for one that changes.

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
    wrap = functools.partial(
        Jitted,
        static_argnums=as_positions(positions, "static_argnums"),
        static_argnames=tuple(names or ()),
        dynamic_axes=dict(dynamic_axes or {}),
    )
    return wrap if fun is None else wrap(fun)


class Compiled(NamedTuple):
    """A program, and what a call must be like for native code to check the rest.

    A call `is_plain` if nothing in it is static but some positional `atoms`, the last one first.
    `nesting` is that of the other arguments, or None if they are bare and positional.
    """

    staged: Staged
    modes: int
    nesting: trees.Structure
    atoms: Sequence[tuple[int, Any]]
    is_plain: bool

    @classmethod
    def of(
        cls, staged: Staged, signature: CallSignature, args: Sequence[Any], kwargs: Any
    ) -> "Compiled":
        modes, structure, leaves = signature
        statics = [x for x in zip(structure.paths(), leaves, strict=True) if type(x[1]) is Static]
        atoms = {
            path[1]: leaf.value
            for path, leaf in statics
            if len(path) == 2 and path[0] == 0 and type(leaf.value) in _ATOMS
        }
        has_labels = any(type(leaf) is tuple and leaf[2:] for leaf in leaves)
        if len(atoms) < len(statics) or has_labels:
            return cls(staged, modes, None, (), is_plain=False)
        others = tuple(x for k, x in enumerate(args) if k not in atoms)
        nesting = trees.flatten((others, kwargs))[1]
        is_bare = nesting.child(0).is_one_level() and not kwargs
        return cls(staged, modes, None if is_bare else nesting, [*atoms.items()][::-1], True)

    def shortcut(self) -> "Shortcut | None":
        if not self.is_plain or (fast := self.staged.fast_path()) is None:
            return None
        is_direct = self.nesting is None and not self.atoms
        leaves = None if is_direct else self._leaves
        return Shortcut(self.modes, leaves, fast, self.staged.rebuild)

    def _leaves(self, args: tuple[Any, ...], kwargs: Any) -> Sequence[Any] | None:
        """The arguments of the program, or None if an atom or the nesting has changed."""
        for k, atom in self.atoms:
            if k >= len(args) or type(args[k]) is not type(atom) or args[k] != atom:
                return None
            args = args[:k] + args[k + 1 :]
        if self.nesting is None:
            return None if kwargs else args
        leaves, nesting = trees.flatten((args, kwargs))
        return leaves if nesting == self.nesting else None


@dataclass(frozen=True, slots=True)
class Shortcut:
    """The steps of a call like the last one. Without `leaves`, its arguments pass as they are."""

    modes: int
    leaves: Callable[[tuple[Any, ...], Any], Sequence[Any] | None] | None
    fast: Callable[..., Results | None]
    rebuild: Callable[[Results], Any]


class Jitted(Transformed, Generic[P, R]):
    def __init__(self, function: Callable[P, R], **options: Any) -> None:
        super().__init__(jit, function, **options)
        static = [*options["static_argnums"], *options["static_argnames"]]
        self._signatures = Signatures(function, self.__name__, static, options["dynamic_axes"])
        self._programs: dict[CallSignature, Compiled] = {}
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
            if leaves is not None and (results := last.fast(*leaves)) is not None:
                result = last.rebuild(results)
                return result
        compiled, values = self._compiled(args, kwargs)
        result = compiled.staged(values)
        self._shortcut = compiled.shortcut()
        return result

    def lower(self, /, *args: P.args, **kwargs: P.kwargs) -> LoadedFunction:
        """The function that such a call runs, as `pullback.load` would give it.

        It takes the arrays and numbers among the arguments, and returns those of the result. What
        was captured is a constant in it: a Parameter too, with the value that it has now.
        """
        return self._compiled(args, kwargs)[0].staged.function()

    def jit_alike(self, outer: Transformed, *, same_axes: bool) -> Callable[..., Any]:
        return Jitted(outer, **self._options | ({} if same_axes else {"dynamic_axes": {}}))

    def stage_afresh(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[Staged, list[Any]]:
        """Traces for such a call, past the cache, and gives the arguments that are not static."""
        compiled, arguments = Jitted(self.__wrapped__, **self._options)._compiled(args, kwargs)
        return compiled.staged, arguments

    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        """Inside another trace there is nothing to compile: the function joins that trace."""

        def passed(key: Key, argument: Any) -> Any:
            is_static = key in self._signatures.static
            return argument if is_static else trees.replace_leaves(_read_only, argument)

        named = {name: passed(name, argument) for name, argument in kwargs.items()}
        function: Callable[..., Any] = self.__wrapped__
        result = function(*(passed(*entry) for entry in enumerate(args)), **named)
        return trees.replace_leaves(_returned, result)

    def _compiled(self, args: tuple[Any, ...], kwargs: Any) -> tuple[Compiled, list[Any]]:
        signature, values = self._signatures.of(args, kwargs)
        if (compiled := self._programs.get(signature)) is None:
            with Staging(eager=False).running() as trace:
                traced, named = signature.arguments(trace)
                staged = trace.finish(self.__wrapped__(*traced, **named), symbol_for(self))
            self._keep(signature, compiled := Compiled.of(staged, signature, args, kwargs))
        return compiled, values

    def _keep(self, signature: CallSignature, compiled: Compiled) -> None:
        programs = list(self._programs.items())  # in one step, as other threads may be here too
        if self._programs.setdefault(signature, compiled) is not compiled:
            return  # another thread was first, which is no recompile
        if len(programs) >= _SIGNATURES_KEPT:
            self._programs.pop(programs[0][0], None)
        self._compiles += 1
        if self._compiles == _COMPILES_BEFORE_WARNING and programs:
            cause = self._signatures.change(programs[-1][0], signature)
            message = f"{self.__name__} has been compiled {self._compiles} times: {cause}"
            file, line, _ = user_place() or (__file__, 0, 0)
            warnings.warn_explicit(message, RecompileWarning, file, line)


def _read_only(leaf: Any) -> Any:
    if not isinstance(leaf, Tracer | np.ndarray):
        return leaf
    alias = asarray(leaf).copied()
    alias.frozen = ARGUMENT
    return alias


def _returned(leaf: Any) -> Any:
    """As compiled code returns it: a new array, and a NumPy scalar for a Python number."""
    if isinstance(leaf, Tracer):
        return Tracer(leaf.node)
    return np.array(leaf)[()] if is_weak(leaf) or isinstance(leaf, np.ndarray) else leaf
