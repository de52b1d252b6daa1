"""What compiling yields: machine code, and what it takes to link and call it."""

import io
import json
from typing import NamedTuple

from pullback.runtime.signature import ArrayType, Signature


class Artifact(NamedTuple):
    """`externals` are the symbols of ours that the code needs; `variables`, its globals."""

    objects: tuple[bytes, ...]
    externals: tuple[str, ...]
    variables: tuple[str, ...] = ()
    signature: Signature = Signature((), ())

    @property
    def size(self) -> int:
        return sum(map(len, self.objects))

    def to_bytes(self) -> bytes:
        header = json.dumps([[*map(len, self.objects)], *self[1:]])
        return b"".join([header.encode(), b"\n", *self.objects])

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Artifact":
        stream = io.BytesIO(stored)
        sizes, externals, variables, parts = json.loads(stream.readline())
        objects = tuple(map(stream.read, sizes))
        inputs, results = (
            tuple(ArrayType(element, tuple(shape), *flags) for element, shape, *flags in part)
            for part in parts
        )
        return cls(objects, tuple(externals), tuple(variables), Signature(inputs, results))
