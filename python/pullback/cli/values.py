"""The arguments and results of `pullback-run`: literals, `.npy` and `.npz`."""

import ast
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pullback.compiler.source.file import FileError
from pullback.dialect.errors import BadType, Error
from pullback.runtime.arrays import Array, conform
from pullback.runtime.signature import Signature

_WORDS = {"true": True, "false": False, "nan": np.nan, "inf": np.inf, "infinity": np.inf}


class BadInput(Error, ValueError):
    """An `--input` cannot be read."""


def arguments(inputs: Sequence[str], name: str, signature: Signature) -> list[Array]:
    """The arrays that the texts after `--input` stand for, checked against the signature."""
    values = [value for text in inputs for value in _read(text)]
    if len(values) != len(signature.inputs):
        raise BadType(
            f"@{name} takes {len(signature.inputs)} argument(s), but --input gives {len(values)}; "
            f"its type is {signature}"
        )
    arrays = []
    for position, (value, type) in enumerate(zip(values, signature.inputs, strict=True)):
        if type.element == "bf16" and isinstance(value, np.ndarray):
            value = _as_bfloat16(value, type.dtype)
        arrays.append(conform(value, type, f"argument {position} of @{name}"))
    return arrays


def saved(results: Sequence[Array], path: str) -> bytes:
    """The content of a `.npy` file if `path` ends so, and otherwise of a `.npz` file."""
    # The format has no bf16, and f32 holds one exactly.
    arrays = [
        result.astype(np.float32) if result.dtype.kind == "V" else result for result in results
    ]
    stream = io.BytesIO()
    if not path.lower().endswith(".npy"):
        named: dict[str, Any] = {f"out{position}": array for position, array in enumerate(arrays)}
        np.savez(stream, **named)
    elif len(arrays) == 1:
        np.save(stream, arrays[0])
    else:
        raise BadInput(f"'{path}' can hold one result, but there are {len(arrays)}; use .npz")
    return stream.getvalue()


def shown(result: Array) -> str:
    printable = result.astype(np.float32) if result.dtype.kind == "V" else result
    text = np.array2string(printable, separator=", ", floatmode="unique")
    return f"\n{text}" if result.ndim > 1 else f" {text}"


def _read(text: str) -> list[object]:
    if file := re.fullmatch(r"(.*\.np[yz])(?::(.+))?", text, re.IGNORECASE):
        return list(_load(file[1], file[2]))
    try:
        return [_literal(ast.parse(text.strip(), mode="eval").body)]
    except (SyntaxError, ValueError, KeyError, RecursionError, MemoryError):
        raise BadInput(
            f"cannot read the input '{text.strip()[:60]}'; "
            "expected a .npy or .npz file, a number, or a list such as '[[1, 2], [3, 4]]'"
        ) from None


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.List(entries) | ast.Tuple(entries):
            return [_literal(entry) for entry in entries]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant() | ast.Name() as number):
            return -_literal(number) if isinstance(sign, ast.USub) else _literal(number)
        case ast.Constant(int() | float() | complex() as value):
            return value
        case ast.BinOp(real, ast.Add() | ast.Sub() as sign, ast.Constant(complex() as imaginary)):
            return _literal(real) + (imaginary if isinstance(sign, ast.Add) else -imaginary)
        case ast.Name(word):
            return _WORDS[word.lower()]
    raise ValueError(node)


def _load(path: str, key: str | None) -> list[Array]:
    try:
        with Path(path).open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                if key is not None:
                    raise BadInput(f"'{path}' is one array, so it has no '{key}'")
                return [loaded]
            if key is not None and key not in loaded.files:
                raise BadInput(f"'{path}' has no array '{key}'; it has: {', '.join(loaded.files)}")
            return [loaded[name] for name in ([key] if key else _argument_keys(loaded.files))]
    except Error:
        raise
    except OSError as failure:
        raise FileError.of(failure, f"cannot open input file '{path}'") from None
    except Exception as failure:  # NumPy, zipfile, zlib and tokenize each have their own
        reason = "it is not an array of numbers" if "pickle" in str(failure) else failure
        raise BadInput(f"cannot read '{path}': {reason}") from None


def _argument_keys(keys: list[str]) -> list[str]:
    """Numbered arguments by their numbers, if there are any, or else all in the file's order."""
    for prefix in ("in", "arg"):
        if numbered := [key for key in keys if re.fullmatch(rf"{prefix}[0-9]+", key)]:
            return sorted(numbered, key=lambda key: int(key.removeprefix(prefix)))
    return keys


def _as_bfloat16(array: Array, bfloat16: np.dtype[Any]) -> Array:
    """`np.save` writes bf16 as raw bytes, and we write it as f32."""
    if array.dtype == "V2":
        return array.view(bfloat16)
    if array.dtype != np.float32:
        return array
    narrow = array.astype(bfloat16)
    return narrow if np.array_equal(narrow.astype(np.float32), array, equal_nan=True) else array
