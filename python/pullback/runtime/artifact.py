"""What compiling yields: machine code, and what it takes to link and call it."""

import json
from typing import NamedTuple

from pullback.runtime.signature import ArrayType, Signature


class Artifact(NamedTuple):
    """`externals` are the symbols of ours that the code needs; `variables`, its globals."""

    code: bytes
    externals: tuple[str, ...]
    variables: tuple[str, ...] = ()
    signature: Signature = Signature((), ())

    def to_bytes(self) -> bytes:
        return json.dumps(self[1:]).encode() + b"\n" + self.code

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Artifact":
        header, _, code = stored.partition(b"\n")
        externals, variables, parts = json.loads(header)
        inputs, results = (
            tuple(ArrayType(element, tuple(shape), is_scalar) for element, shape, is_scalar in part)
            for part in parts
        )
        return cls(code, tuple(externals), tuple(variables), Signature(inputs, results))
