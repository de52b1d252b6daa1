"""Writing a file so that no failure leaves half of it."""

import os
import shutil
from pathlib import Path

from pullback.compiler.source.file import FileError


def write_file(path: str, content: bytes) -> None:
    """Replaces a regular file in one step. Anything else, such as a pipe, is written to."""
    try:
        if (given := Path(path)).exists() and not _is_replaceable(given):
            given.write_bytes(content)
        else:
            _replace(Path(os.path.realpath(given)), content)
    except BrokenPipeError:
        raise
    except OSError as failure:
        raise FileError.of(failure, f"cannot open output file '{path}'") from None


def _is_replaceable(file: Path) -> bool:
    target = file.resolve()
    writable = os.access(target, os.W_OK) and os.access(target.parent, os.W_OK)
    return writable and target.is_file() and file.parts[:2] != ("/", "dev")


def _replace(target: Path, content: bytes) -> None:
    draft = target.parent / f".pullback-{os.urandom(8).hex()}"
    try:
        draft.write_bytes(content)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
