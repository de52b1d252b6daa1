"""What `pullback-opt` says about itself: `--help`, and its passes, rules and dialects."""

import inspect
import os
import re
import signal
import textwrap

from mlir import ir

from pullback.cli.flags import Flags, spelling
from pullback.dialect.capi import bindings
from pullback.dialect.context import new_context
from pullback.passes import catalog
from pullback.passes.ad.engine import registry
from pullback.passes.options import options_of

_USAGE = """\
OVERVIEW: mlir-opt with the `ad` dialect and automatic differentiation

USAGE: pullback-opt [options] [passes] <input file, or - for the standard input>

Passes run in the order given, as --name or --name="a=1 b=2". One dash works as two.
--list-passes shows upstream's passes too.
"""
_COLUMN = 40


def usage() -> str:
    options = "".join(_entry(f"  {spelling(flag)}", flag.doc) for flag in options_of(Flags))
    return f"{_USAGE}\nOptions:\n{options}\n{our_passes()}"


def our_passes() -> str:
    text = "Pullback passes:\n"
    for declared in catalog.everything():
        summary = (inspect.getdoc(declared) or "").partition("\n\n")[0]
        text += _entry(f"  --{declared.flag}", summary)
        for option in options_of(declared):
            text += _entry(f"      {option.name}=<{option.syntax.summary}>", option.doc)
    return text


def dialects() -> str:
    """No binding lists them, but the parser does when it meets another."""
    with new_context():
        try:
            ir.Module.parse("unknown.op")
        except ir.MLIRError as error:  # type: ignore[attr-defined]
            note = error.error_diagnostics[0].notes[0].message
    names = re.findall(r"[:,] (\w+)", note.partition(";")[0])
    return f"Available Dialects: {','.join(names)}\n"


def rules() -> str:
    catalog.everything()  # the passes import the rules
    return registry.listing()


def print_upstream_passes() -> None:
    """No binding lists them, so this calls what `mlir-opt --list-passes` does, where it can."""
    printer = getattr(bindings(), "_ZN4mlir21printRegisteredPassesEv", None)
    if printer is None:
        print("This build of MLIR cannot list its passes; see https://mlir.llvm.org/docs/Passes/")
        return
    # It writes to a buffered C++ stream, which is flushed when the process exits.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.write(1, b"\nUpstream ")
    printer()


def _entry(name: str, doc: str) -> str:
    indent = " " * _COLUMN
    text = textwrap.fill(doc, 100, initial_indent=indent, subsequent_indent=indent)
    return f"{name}{text[len(name) :]}\n" if len(name) < _COLUMN - 1 else f"{name}\n{text}\n"
