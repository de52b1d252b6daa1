"""The array that traced code sees."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from pullback.dialect.errors import BadType, BadValue, BadWrite, NoAttribute
from pullback.trace import integers, table
from pullback.trace.cell import Cell
from pullback.trace.dispatch import call, direct, dispatch, obeying_modes
from pullback.trace.dtypes import INT64, DType
from pullback.trace.errors import needs_value
from pullback.trace.graph import Array, Spec
from pullback.trace.integers import polynomial
from pullback.trace.state import DERIVATIVES, in_modes
from pullback.trace.values import constant_value, value_of

Size: TypeAlias = "int | Tracer"
Shape: TypeAlias = tuple[Size, ...]
Binary = Callable[["Tracer", Any], Any]

_BRANCH = (
    "Python needs the truth of a traced value here, in code that has no source or is a library's; "
    "use np.where or pullback.cond, or make the argument static with static_argnums"
)
_INDEX = (
    "a traced integer is used where only a Python integer will do; "
    "make the argument that it comes from static with static_argnums"
)
_NUMBER = (
    "a traced array cannot become a Python number here, which would drop its derivative; "
    "give the code that asks for one a derivative with pullback.Function"
)
_ARRAY = (
    "a traced array cannot become an ordinary ndarray here, which would drop its derivative; "
    "give the code that asks for one a derivative with pullback.Function"
)
_ACCUMULATING = {
    *("sum", "prod", "mean", "var", "std", "trace", "einsum", "reduce", "reduceat", "accumulate"),
    *("cumsum", "cumprod", "cumulative_sum", "cumulative_prod"),
}
_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)


def is_weak(x: Any) -> bool:
    """Whether `x` is a Python number or stands for one. `np.float64` is a float, but not weak."""
    return x.weak if isinstance(x, Cell) else type(x) in (bool, int, float, complex)


def _operate(ufunc: np.ufunc, *operands: Any) -> Any:
    """An operator, which unlike its ufunc gives a Python number for Python numbers."""
    if any(getattr(operand, "__array_ufunc__", True) is None for operand in operands):
        return NotImplemented
    if weak := all(map(is_weak, operands)):
        if ufunc is np.divmod:
            return _operate(np.floor_divide, *operands), _operate(np.remainder, *operands)
        operands = _promoted_as_in_python(ufunc, operands)
        integers.check_operands(ufunc, operands)
    result = call(ufunc, operands, {})
    if not isinstance(result, Tracer):
        return result
    if weak:
        result = Tracer(result.node, weak=True)
    is_integer = not result.shape and result.dtype == INT64
    return integers.tracked(ufunc, operands, result) if is_integer else result


def _promoted_as_in_python(ufunc: np.ufunc, numbers: tuple[Any, ...]) -> tuple[Any, ...]:
    """There, `True + True` is 2 and `2 ** -1` is 0.5."""

    def counted(x: Any) -> Any:
        if not isinstance(x, Tracer):
            return +x
        return Tracer(call(np.add, (x, 0), {}).node, weak=True) if x.dtype.kind == "b" else x

    exponent = polynomial(numbers[1]) if ufunc is np.power else None
    if exponent and exponent.low < 0 and exponent.high <= 0:
        return numbers[0] * 1.0, numbers[1]
    return numbers if ufunc in _LOGICAL else tuple(map(counted, numbers))


def _unary(ufunc: np.ufunc) -> Callable[["Tracer"], Any]:
    return lambda x: _operate(ufunc, x)


def _binary(ufunc: np.ufunc) -> Binary:
    return lambda a, b: _operate(ufunc, a, b)


def _equality(ufunc: np.ufunc, if_same: bool) -> Binary:
    def compare(a: "Tracer", b: Any) -> Any:
        if b is None or isinstance(b, str):
            return not if_same
        if a.weak and (x := polynomial(a)) and (y := polynomial(b)):  # noqa: SIM102
            if (difference := (x - y).constant) is not None:
                return (difference == 0) == if_same
        return _operate(ufunc, a, b)

    return compare


def _arithmetic(ufunc: np.ufunc) -> tuple[Binary, Binary, Binary]:
    def in_place(a: "Tracer", b: Any) -> Any:
        if a.is_scalar:
            return NotImplemented  # scalars are immutable, so `total += x` makes a new one
        return a.__array_ufunc__(ufunc, "__call__", a, b, out=(a,))

    return _binary(ufunc), lambda b, a: _operate(ufunc, a, b), in_place


def _member(name: str, *, is_property: bool = False) -> Callable[..., Any]:
    """A method or property of ordinary arrays, as a function."""

    def reference(array: Any, *args: Any, **kwargs: Any) -> Any:
        found = getattr(np.asarray(array), name)
        return found if is_property else found(*args, **kwargs)

    reference.__module__, reference.__name__ = "ndarray", name
    return reference


def setitem(array: Array, key: Any, value: Any) -> Array:
    result = np.array(array)
    result[key] = value
    return result


class Tracer(Cell):
    """Stands for an array while a function is traced, and records what NumPy does to it."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    __pandas_priority__ = 5000  # above a DataFrame's, so that `series * tracer` comes to us

    @property
    def shape(self) -> Shape:
        return self._node.shape

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def ndim(self) -> int:
        return len(self._node.shape)

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    __add__, __radd__, __iadd__ = _arithmetic(np.add)
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.true_divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(np.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder)
    __pow__, __rpow__, __ipow__ = _arithmetic(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(np.matmul)
    __and__, __rand__, __iand__ = _arithmetic(np.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(np.right_shift)
    __divmod__, __rdivmod__ = _arithmetic(np.divmod)[:2]
    __lt__ = _binary(np.less)
    __le__ = _binary(np.less_equal)
    __gt__ = _binary(np.greater)
    __ge__ = _binary(np.greater_equal)
    __eq__ = _equality(np.equal, True)
    __ne__ = _equality(np.not_equal, False)
    __neg__ = _unary(np.negative)
    __pos__ = _unary(np.positive)
    __abs__ = _unary(np.absolute)
    __invert__ = _unary(np.invert)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        outs = kwargs.pop("out", None)
        if method == "at":
            update = table.FUNCTIONS[np.ufunc.at]
            target = destination(inputs[0])
            arguments = (ufunc, target, *obeying_modes(inputs[1:]))
            with in_modes(DERIVATIVES):
                return target.assign(dispatch(update, arguments, kwargs, None))
        if method != "__call__":
            out = outs and outs[0]
            arguments = (ufunc, *_widened(method, inputs, out))
            return _store(out, call(getattr(np.ufunc, method), arguments, kwargs))
        if outs is None:
            return call(ufunc, inputs, kwargs)
        store = partial(
            _store,
            where=kwargs.pop("where", True),
            casting=kwargs.get("casting", "same_kind"),
            broadcasts=ufunc.signature is None,
        )
        result = call(ufunc, inputs, kwargs)
        return store(outs[0], result) if len(outs) == 1 else tuple(map(store, outs, result))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return apply_function(function, args, kwargs)

    def __pullback_call__(self, function: Any, arguments: Any) -> Any:
        """How a function from `pullback.load` hands a call over."""
        return table.FUNCTIONS[operator.call](function, arguments)

    def __getattr__(self, name: str) -> Any:
        if (found := table.MEMBERS.get(name)) is None:
            if name.startswith("_") or not hasattr(np.ndarray, name):
                raise AttributeError(f"a traced array has no attribute '{name}'")
            if not self.labels and (value := constant_value(self.node)) is not None:
                return getattr(value, name)
            raise NoAttribute(f"ndarray.{name} cannot be traced; see docs/numpy.md for what can")
        if found.is_property:
            return dispatch(found.implementation, (self,), {}, _member(name, is_property=True))
        return partial(self._call_method, name, found.implementation)

    def _call_method(self, name: str, implementation: Any, /, *args: Any, **kwargs: Any) -> Any:
        out = kwargs.pop("out", None)
        arguments = _widened(name, (self, *args), out)
        return _store(out, dispatch(implementation, arguments, kwargs, _member(name)))

    def __getitem__(self, key: Any) -> Any:
        return call(operator.getitem, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.weak:
            raise BadType("a Python number does not support item assignment")
        arguments = (self, key, obeying_modes(direct(value)))
        with in_modes(DERIVATIVES):  # the elements that stay keep their derivatives
            self.assign(dispatch(table.FUNCTIONS[operator.setitem], arguments, {}, setitem))

    def __len__(self) -> int:
        if not self.shape:
            raise BadType("len() of unsized object")
        if isinstance(size := self.shape[0], int):
            return size
        return int(size._value("len() cannot give the size of a dynamic axis; use .shape[0]"))

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise BadType("iteration over a 0-d array")
        return (self[position] for position in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    def __copy__(self) -> "Tracer":
        return obeying_modes(self.copied())  # type: ignore[no-any-return]

    def __deepcopy__(self, memo: Any) -> "Tracer":
        return self.__copy__()

    def __reduce__(self) -> Any:
        raise needs_value("a traced array cannot be pickled; return it from the function first")

    def _value(self, refusal: str) -> Array:
        """The value, for a use that is constant between jumps and so has no derivative."""
        if (value := value_of(self.node)) is None:
            raise needs_value(refusal)
        return value

    def _constant(self, refusal: str) -> Array:
        if (value := constant_value(self.node)) is None:
            raise needs_value(refusal)
        return value

    def __bool__(self) -> bool:
        if any(isinstance(size, int) and size != 1 for size in self.shape):
            raise BadValue(
                "the truth value of an array with more than one element is ambiguous; "
                "use a.any() or a.all()"
            )
        return bool(self._value(_BRANCH))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise BadType("only integer scalar arrays can be converted to a scalar index")
        return int(self._value(_INDEX))

    def __int__(self) -> int:
        return int(self._value(_INDEX))

    def __floor__(self) -> int:
        return math.floor(self._value(_INDEX))

    def __ceil__(self) -> int:
        return math.ceil(self._value(_INDEX))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._value(_INDEX).item()) if digits is None else np.round(self, digits)

    def __float__(self) -> float:
        return float(self._constant(_NUMBER))

    def __complex__(self) -> complex:
        return complex(self._constant(_NUMBER))

    def item(self, *position: Any) -> Any:
        return self._constant(_NUMBER).item(*position)

    def tolist(self) -> Any:
        return self._constant(_NUMBER).tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        is_index = self.dtype.kind in "iu" and not self.shape
        return np.array(self._constant(_INDEX if is_index else _ARRAY), dtype)

    def __repr__(self) -> str:
        scope = self._node.scope
        value = value_of(self.node) if scope is None or scope.is_running else None
        return f"Traced({self.spec}{'' if value is None else f', {value}'})"

    def __format__(self, spec: str) -> str:
        value = value_of(self.node) if spec else None
        return repr(self) if value is None else format(value, spec)


def destination(out: Any) -> Tracer:
    if not isinstance(out := direct(out), Tracer):
        raise BadWrite(
            "cannot write a traced value into an ordinary ndarray; write `a = a + x` instead of "
            "`a += x`, or make the array with pullback.numpy.zeros or np.zeros_like(a traced array)"
        )
    return out


def apply_function(function: Any, args: Any, kwargs: Any) -> Any:
    """Traces a call of a NumPy function that is not a ufunc."""
    kwargs = dict(kwargs)
    out = kwargs.pop("out", None)
    return _store(out, call(function, _widened(function.__name__, args, out), kwargs))


def _widened(name: str, args: Sequence[Any], out: Any) -> Sequence[Any]:
    """The arguments of a function that accumulates in the dtype of `out`, if that is wider."""
    if out is None or name.removeprefix("nan") not in _ACCUMULATING:
        return args
    one = np.ones((), destination(out).dtype)
    first = int(isinstance(args[0], str))  # the subscripts of einsum
    return [*args[:first], np.multiply(args[first], one), *args[first + 1 :]]


def _store(
    out: Any, result: Any, where: Any = True, casting: Any = "same_kind", broadcasts: bool = False
) -> Any:
    """Honours `out=`, and the keywords of a ufunc that go with it."""
    if out is None:
        return result
    out = destination(out)
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise BadType(
            f"cannot cast the result from {result.dtype} to {out.dtype} with casting rule "
            f"'{casting}'; assign it to a new variable"
        )
    stretches = result.ndim < out.ndim or any(
        (have == 1) is True and (want == 1) is not True
        for have, want in zip(result.shape, out.shape, strict=False)
    )
    if result.ndim > out.ndim or (stretches and not broadcasts):
        raise BadValue(f"an output of shape {out.shape} cannot hold one of shape {result.shape}")
    out[...] = result if where is True else np.where(where, result.astype(out.dtype), out)
    return out
