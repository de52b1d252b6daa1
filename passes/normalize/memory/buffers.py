"""What a memref stands for while it is raised: a tensor, a view of one, or a choice of such."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial, reduce

from mlir import ir

from pullback.dialect.errors import Place, Unsupported
from pullback.passes.analysis.shapes import product, shape
from pullback.passes.builders import arrays, tensors
from pullback.passes.ir import types
from pullback.passes.ir.control import Values, branch, loop_nest
from pullback.passes.ir.expr import Expr, Size, apply, as_index, select
from pullback.passes.ir.slices import Slice, cast
from pullback.passes.ir.walk import constant_value

Indices = Sequence[Expr]


def refusal(message: str) -> Unsupported:
    return Unsupported(message, Place.of(ir.Location.current or ir.Location.unknown()))


class Buffer(ABC):
    """Its methods build ops on tensors at the insertion point."""

    sizes: list[Size]
    element: ir.Type
    storages: list["OwnBuffer"]

    @abstractmethod
    def read(self) -> Expr: ...

    @abstractmethod
    def write(self, tensor: Expr) -> None: ...

    @abstractmethod
    def load(self, at: Indices) -> Expr: ...

    @abstractmethod
    def store(self, scalar: Expr, at: Indices) -> None: ...

    @property
    def options(self) -> list["Buffer"]:
        """The buffers that this may turn out to be."""
        return [self]

    @property
    def type(self) -> ir.Type:
        return types.tensor(self.sizes, self.element)

    def viewed(self, view: Callable[["Buffer"], "Buffer"]) -> "Buffer":
        return view(self)


class OwnBuffer(Buffer):
    """Memory of its own, whose `content` is a new value after each write. One element is a scalar.

    A buffer that control flow passes on by value is a `twin` of those that it may really be.
    Writing one makes the others stale, which is harmless as long as nothing reads them.
    """

    def __init__(self, tensor: Expr, *, is_row_major: bool = False) -> None:
        self.is_row_major = is_row_major
        self.sizes, self.element, self.storages = shape(tensor), tensor.element, [self]
        self._is_scalar = all(isinstance(size, int) and size == 1 for size in self.sizes)
        self.twins: set[OwnBuffer] = set()
        self.is_stale = self.is_written = False
        self.content = self._packed(tensor)

    def _packed(self, tensor: Expr) -> Expr:
        tensor = cast(tensor, self.type)
        return tensors.extract(tensor, [0] * tensor.rank) if self._is_scalar else tensor

    def require_current(self) -> None:
        if self.is_stale:
            raise refusal(
                "cannot raise this buffer to a tensor: it may have been written under another "
                "name, through control flow that also passes on a new allocation or view; "
                "make the allocation or view outside that loop or branch"
            )

    def read(self) -> Expr:
        self.require_current()
        ones = [1] * len(self.sizes)
        return tensors.from_elements([self.content], ones) if self._is_scalar else self.content

    def write(self, tensor: Expr) -> None:
        self._update(self._packed(tensor))

    def load(self, at: Indices) -> Expr:
        return tensors.extract(self.read(), at)

    def store(self, scalar: Expr, at: Indices) -> None:
        if self._is_scalar and all(constant_value(index) == 0 for index in at):
            self._update(scalar)
        else:
            self.write(tensors.insert(scalar, self.read(), at))

    def _update(self, content: Expr) -> None:
        self.content, self.is_written = content, True
        for twin in self.twins:
            twin.is_stale = True


def pair(a: OwnBuffer, b: OwnBuffer) -> None:
    """Notes that two storages, and their twins, may be the same memory."""
    for other in {b, *b.twins} - {a}:
        a.twins.add(other)
        other.twins.add(a)


def contents(storages: Sequence[OwnBuffer]) -> list[Expr]:
    return [storage.content for storage in storages]


def restore(storages: Sequence[OwnBuffer], values: Values) -> None:
    for storage, value in zip(storages, values, strict=True):
        storage.content = Expr(value)


class BufferView(Buffer):
    """Elements of another buffer. Unless it knows better, a view moves them one by one."""

    def __init__(self, parent: Buffer, sizes: Sequence[Size]) -> None:
        self.parent, self.sizes = parent, list(sizes)
        self.element, self.storages = parent.element, parent.storages

    @abstractmethod
    def locate(self, at: Indices) -> Indices:
        """Where an element lies in the parent."""

    def read(self) -> Expr:
        whole = self.parent.read()
        return arrays.tabulate(
            self.sizes, self.element, lambda *at: tensors.extract(whole, self.locate(at))
        )

    def write(self, tensor: Expr) -> None:
        def put(at: list[Expr], whole: list[Expr]) -> Values:
            return [tensors.insert(tensors.extract(tensor, at), whole[0], self.locate(at))]

        self.parent.write(loop_nest(self.sizes, [self.parent.read()], put)[0])

    def load(self, at: Indices) -> Expr:
        return self.parent.load(self.locate(at))

    def store(self, scalar: Expr, at: Indices) -> None:
        self.parent.store(scalar, self.locate(at))


class Subview(BufferView):
    def __init__(self, parent: Buffer, part: Slice) -> None:
        super().__init__(parent, part.shape)
        self.part = part

    def locate(self, at: Indices) -> Indices:
        part, given = self.part, iter(at)
        return [
            as_index(offset) if axis in part.dropped else next(given) * stride + offset
            for axis, (offset, stride) in enumerate(zip(part.offsets, part.strides, strict=True))
        ]

    def read(self) -> Expr:
        return self.part.extract(self.parent.read())

    def write(self, tensor: Expr) -> None:
        self.parent.write(self.part.insert(tensor, self.parent.read()))


class Collapsed(BufferView):
    def __init__(self, parent: Buffer, groups: tensors.Groups) -> None:
        super().__init__(parent, [product([parent.sizes[k] for k in group]) for group in groups])
        self.groups = groups

    def locate(self, at: Indices) -> Indices:
        found = [as_index(0)] * len(self.parent.sizes)
        for index, group in zip(at, self.groups, strict=True):
            first, *rest = [k for k in group if not _is_one(self.parent.sizes[k])] or group[:1]
            for axis in reversed(rest):
                size = self.parent.sizes[axis]
                found[axis] = apply("arith.remui", index, size)
                index = apply("arith.divui", index, size)
            found[first] = index
        return found

    def read(self) -> Expr:
        return cast(tensors.collapse(self.parent.read(), self.groups), self.type)

    def write(self, tensor: Expr) -> None:
        self.parent.write(tensors.expand(tensor, self.groups, self.parent.sizes))


def _is_one(size: Size) -> bool:
    return isinstance(size, int) and size == 1


def flattened(buffer: Buffer) -> Buffer:
    rank = len(buffer.sizes)
    return Collapsed(buffer, [range(rank)]) if rank else Expanded(buffer, [], [1])


class Expanded(BufferView):
    def __init__(self, parent: Buffer, groups: tensors.Groups, sizes: Sequence[Size]) -> None:
        super().__init__(parent, sizes)
        self.groups = groups

    def locate(self, at: Indices) -> Indices:
        def linear(group: Sequence[int]) -> Expr:
            return reduce(lambda sum, k: sum * self.sizes[k] + at[k], group[1:], at[group[0]])

        return [*map(linear, self.groups)]

    def read(self) -> Expr:
        return tensors.expand(self.parent.read(), self.groups, self.sizes)

    def write(self, tensor: Expr) -> None:
        self.parent.write(tensors.collapse(cast(tensor, self.type), self.groups))


class Transposed(BufferView):
    def __init__(self, parent: Buffer, order: Sequence[int]) -> None:
        super().__init__(parent, [parent.sizes[axis] for axis in order])
        self.order, self.inverse = order, [order.index(axis) for axis in range(len(order))]

    def locate(self, at: Indices) -> Indices:
        return [at[axis] for axis in self.inverse]

    def read(self) -> Expr:
        return arrays.transpose(self.parent.read(), self.order)

    def write(self, tensor: Expr) -> None:
        self.parent.write(arrays.transpose(tensor, self.inverse))


class Strided(BufferView):
    """Of a flat parent."""

    def __init__(
        self, parent: Buffer, offset: Size, sizes: Sequence[Size], strides: Sequence[Size]
    ) -> None:
        super().__init__(parent, sizes)
        self.offset, self.strides = offset, strides

    def locate(self, at: Indices) -> Indices:
        steps = (index * stride for index, stride in zip(at, self.strides, strict=True))
        return [reduce(Expr.__add__, steps, as_index(self.offset))]


class Choice(Buffer):
    """The option whose position is `tag`, at run time."""

    def __init__(self, tag: Expr, options: Sequence[Buffer]) -> None:
        self.tag, self._options, self.element = tag, list(options), options[0].element
        self.storages = list(dict.fromkeys(s for option in options for s in option.storages))
        self.sizes = [*map(self._pick, zip(*(option.sizes for option in options), strict=True))]

    @staticmethod
    def of(tag: Expr, options: Sequence[Buffer]) -> Buffer:
        return Choice(tag, options) if len(options) > 1 else options[0]

    @property
    def options(self) -> list[Buffer]:
        return self._options

    def _pick(self, values: Sequence[Size]) -> Size:
        found = values[-1]
        for k, value in enumerate(values[:-1]):
            if type(value) is not type(found) or value != found:
                found = select(self.tag.eq(k), as_index(value), as_index(found))
        return found

    def tag_among(self, options: Sequence[Buffer]) -> Size:
        return self._pick([*map(options.index, self._options)])

    def viewed(self, view: Callable[[Buffer], Buffer]) -> Buffer:
        return Choice(self.tag, [*map(view, self._options)])

    def _switch(self, arm: Callable[[Buffer], Values], first: int = 0) -> list[Expr]:
        if first == len(self._options) - 1:
            return [*map(Expr, arm(self._options[first]))]
        rest = partial(self._switch, arm, first + 1)
        return branch(self.tag.eq(first), partial(arm, self._options[first]), rest)

    def _change(self, change: Callable[[Buffer], None]) -> None:
        before = contents(self.storages)

        def arm(option: Buffer) -> Values:
            restore(self.storages, before)
            change(option)
            return contents(self.storages)

        restore(self.storages, self._switch(arm))

    def read(self) -> Expr:
        return self._switch(lambda option: [cast(option.read(), self.type)])[0]

    def write(self, tensor: Expr) -> None:
        self._change(lambda option: option.write(cast(cast(tensor, self.type), option.type)))

    def load(self, at: Indices) -> Expr:
        return self._switch(lambda option: [option.load(at)])[0]

    def store(self, scalar: Expr, at: Indices) -> None:
        self._change(lambda option: option.store(scalar, at))


def tag_of(buffer: Buffer, options: Sequence[Buffer]) -> Expr:
    """Which of `options` a buffer is."""
    if isinstance(buffer, Choice):
        return as_index(buffer.tag_among(options))
    return as_index(options.index(buffer))
