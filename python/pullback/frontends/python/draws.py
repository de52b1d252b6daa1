"""Random numbers, which compiled code draws from the plain function's own generators."""

import copy
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pullback.dialect.errors import NotTraceable
from pullback.frontends.python import natives
from pullback.frontends.python.calls import callee
from pullback.frontends.python.constants import is_constant, is_number, is_traceable, made, needed
from pullback.frontends.python.items import item
from pullback.frontends.python.journal import journal
from pullback.frontends.python.natives import Evaluation, NotConstant
from pullback.frontends.python.operators import binary
from pullback.frontends.python.session import Opaque, Retreat, conditional_region, session
from pullback.frontends.python.stand_ins import method_stand_in, stand_in
from pullback.frontends.python.templates import Blueprint, Filling
from pullback.trace import sizes
from pullback.trace.callbacks import call_python
from pullback.trace.dispatch import cells_in
from pullback.trace.dtypes import is_float
from pullback.trace.graph import Spec
from pullback.trace.state import DERIVATIVES
from pullback.trace.tracer import Tracer, is_weak

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_GLOBAL = np.random.mtrand._rand
_STATEFUL = {"getstate", "setstate", "get_state", "set_state", "spawn", "bytes", "randbytes"}
# How many of a method's first parameters may be traced integers, which then set no size.
_BOUNDS = {"integers": 2, "randint": 2, "randrange": 3, "binomial": 1, "poisson": 1}


def _seeded(kind: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A new generator. One without a seed must be another at each call."""
    seed = next(iter([*args, *kwargs.values()]), None)
    if isinstance(seed, _GENERATORS):
        return seed
    if seed is None:
        generator = session().bear(kind())
        session().streams[id(generator)] = kind
        return generator
    natives.looking_into(seed)
    return session().bear(kind(Evaluation(natives.has_value).plain_or_retreat(seed, "a seed")))


for _kind in (np.random.default_rng, np.random.RandomState, random.Random):
    stand_in(_kind)(partial(_seeded, _kind))
# These are functions, where the others of `np.random` are methods of its generator.
stand_in(np.random.seed)(lambda *args: draw(_GLOBAL, "seed", *args))
stand_in(np.random.ranf, np.random.sample)(lambda *args: draw(_GLOBAL, "random_sample", *args))


@method_stand_in(*_GENERATORS)
def _method(method: Any) -> Callable[..., Any]:
    generator, name = method.__self__, method.__name__
    if name in _STATEFUL or isinstance(generator, random.SystemRandom):
        return partial(natives.call_opaque, method)
    rule = _RULES.get((isinstance(generator, random.Random), name))

    def call(*args: Any, **kwargs: Any) -> Any:
        if rule and (cells_in((args, kwargs)) or rule in (_element, _shuffle)):
            return rule(partial(draw, generator, name), *args, **kwargs)
        return draw(generator, name, *args, **kwargs)

    return call


def draw(generator: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    trace, region = session(), conditional_region()
    args, kwargs = natives.for_numpy((args, kwargs))
    if source := trace.world.source_of(generator):
        trace.world.guards.pin(source)
    is_own = trace.is_born(generator, region.start if region else -1)
    if id(generator) not in trace.streams and (is_own or trace.may_act_now()):
        try:
            args, kwargs = Evaluation(natives.has_value).plain((args, kwargs))
        except NotConstant:
            pass
        else:
            journal().drawing(generator)
            return made(getattr(generator, name)(*args, **kwargs))
    if is_own and region:
        raise Retreat(Opaque("a generator that is made in a compiled loop needs traced values"))
    return _deferred(generator, name, args, kwargs)


def _deferred(generator: Any, name: str, args: Any, kwargs: Any) -> Any:
    trace, template = session(), Blueprint(shows=True)
    free = _BOUNDS.get(name, 0)
    args = (*args[:free], *map(_fixing_sizes, args[free:]))
    kwargs = {key: x if key in ("low", "high") else _fixing_sizes(x) for key, x in kwargs.items()}
    arguments = template.of((args, kwargs))
    example = _example(generator, name, arguments, template)
    if trace.is_born(generator):
        trace.streams.setdefault(id(generator), partial(copy.deepcopy, copy.deepcopy(generator)))
    start = trace.streams.get(id(generator))

    def run(*values: Any) -> Any:
        given, named = arguments(Filling(values))
        log, source = journal(), generator
        if start is None:
            log.drawing(generator)
        elif (source := log.streams.get(id(generator))) is None:
            source = log.streams[id(generator)] = start()
        return getattr(source, name)(*given, **named)

    trace.has_deferred = True
    like = None if example is None else Spec(np.shape(example), np.asarray(example).dtype)
    if like and is_float(like.dtype) and any(x.node.depends & DERIVATIVES for x in template.leaves):
        raise NotTraceable(
            f"a draw from `{name}` has no derivative for its parameters; write it as a function "
            "of a draw without them, or pass them through stop_gradient"
        )
    result = call_python(run, template.leaves, like=like)
    if result is not None:
        result.weak, result.is_ndarray = is_weak(example), isinstance(example, np.ndarray)
    return result


def _fixing_sizes(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_fixing_sizes, value))
    is_size = isinstance(value, Tracer) and value.is_scalar and value.dtype.kind in "iu"
    return needed(value, "the size of a random draw") if is_size else value


def _example(generator: Any, name: str, arguments: Any, template: Blueprint) -> Any:
    """A result of the right type, from a copy of the generator and made-up parameters."""

    def made_up(number: int, leaf: Tracer) -> Any:
        if is_constant(leaf):
            return leaf.node.value[()]  # type: ignore[index]
        shape = [needed(size, "the size of a random draw") for size in leaf.shape]
        share = 1 / max(shape[-1:] or [2])  # so that probabilities add up
        return np.full(shape, share if is_float(leaf.dtype) else 2**20 + number, leaf.dtype)[()]

    given, named = arguments(Filling([made_up(*entry) for entry in enumerate(template.leaves)]))
    try:
        example = getattr(copy.deepcopy(generator), name)(*given, **named)
    except (ValueError, TypeError, OverflowError):
        if all(map(is_constant, template.leaves)):
            raise
        example = NotImplemented
    if example is None or is_number(example) or is_traceable(example):
        return example
    raise Retreat(Opaque(f"compiled code cannot hold what `{name}` draws"))


# A draw that has a derivative is written with one that has no parameters, from the same stream.
Draw = Callable[..., Any]


def _shape(size: Any, *parameters: Any) -> Any:
    return sizes.broadcast_shapes(*map(np.shape, parameters)) or None if size is None else size


def _checked_scale(scale: Any) -> Any:
    session().assume(callee(bool)(~np.any(np.less(scale, 0))), ValueError("scale < 0"))
    return scale


def _shifted(draw: Draw, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    loc, scale = map(_as_double, (loc, _checked_scale(scale)))
    return loc + scale * draw(0.0, 1.0, _shape(size, loc, scale))


def _as_double(value: Any) -> Any:
    return value if is_weak(value) else callee(np.float64)(value)


def _scaled(draw: Draw, scale: Any = 1.0, size: Any = None) -> Any:
    return _as_double(_checked_scale(scale)) * draw(1.0, _shape(size, scale))


def _uniform(draw: Draw, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    low, high = _as_double(low), _as_double(high)
    return low + (high - low) * draw(0.0, 1.0, _shape(size, low, high))


def _lognormal(draw: Draw, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_shifted(lambda *args: np.log(draw(*args)), mean, sigma, size))


def _rows(draw: Draw, rows: Any, *args: Any, **kwargs: Any) -> Any:
    """`choice` and `permutation` of a traced array."""
    if not isinstance(rows, Tracer) or not rows.ndim or kwargs.get("axis"):
        return draw(rows, *args, **kwargs)
    return item(rows, draw(rows.shape[0], *args, **kwargs))


def _element(draw: Draw, sequence: Any) -> Any:
    return item(sequence, draw(range(needed(callee(len)(sequence), "random.choice"))))


def _shuffle(shuffle: Any, rows: Any, *args: Any, **kwargs: Any) -> None:
    generator, name = shuffle.args
    if isinstance(rows, Tracer) and not (args or kwargs or isinstance(generator, random.Random)):
        rows[...] = rows[draw(generator, "permutation", rows.shape[0])]
    else:
        natives.call_opaque(getattr(generator, name), rows, *args, **kwargs)


def _gauss(draw: Draw, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return binary("Add", mu, binary("Mult", draw(0.0, 1.0), sigma))


# By whether the generator is Python's, and the method.
_RULES: dict[tuple[bool, str], Callable[..., Any]] = {
    **{(False, name): _shifted for name in ("normal", "laplace", "logistic", "gumbel")},
    **{(False, name): _scaled for name in ("exponential", "rayleigh")},
    **{(False, name): _rows for name in ("choice", "permutation")},
    (False, "uniform"): _uniform,
    (False, "lognormal"): _lognormal,
    (False, "shuffle"): _shuffle,
    (True, "shuffle"): _shuffle,
    (True, "choice"): _element,
    (True, "gauss"): _gauss,
    (True, "normalvariate"): _gauss,
    (True, "uniform"): lambda draw, a, b: _gauss(draw, a, b - a),
}
