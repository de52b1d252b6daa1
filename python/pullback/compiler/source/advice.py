"""Adds the op's name and a remedy to what the parser says about things it does not know."""

import re
from difflib import get_close_matches

from pullback.compiler.source.diagnostics import Diagnostic
from pullback.compiler.source.file import SourceFile
from pullback.dialect.declaration import OPS
from pullback.passes.normalize import tm_tensor

_FROM_STABLEHLO = "lower it with `iree-opt --inline --iree-stablehlo-input-transformation-pipeline`"
_REMEDIES = {
    "torch": 'export with output_type="linalg-on-tensors"',
    "torch_c": 'export with output_type="linalg-on-tensors"',
    "tm_tensor": "torch-mlir leaves it where linalg has no equal; rewrite that step of the model",
    "stablehlo": _FROM_STABLEHLO,
    "chlo": _FROM_STABLEHLO,
}
_ANY_DIALECT = "lower it to linalg, tensor and scf first, or register rules for it"
_SCATTERS = "'ad.scatter_add' if it accumulates, or 'ad.scatter' if it overwrites"
_SORTS = "'ad.argsort' and 'ad.gather'"
# Ops that their exporters cannot lower, with what does the same work.
_EQUIVALENTS = {
    "stablehlo.scatter": _SCATTERS,
    "stablehlo.sort": _SORTS,
    "iree_linalg_ext.scatter": _SCATTERS,
    "iree_linalg_ext.sort": _SORTS,
}
_UNKNOWN_DIALECT = re.compile(
    r"not found for custom op '(?P<op>[^']*)'"
    r"|(?P<generic>operation being parsed with an unregistered dialect)"
    r"|\"(?P<dialect>\w+)\"<.* created with unregistered dialect"
    r"|dialect '(?P<stored>\w+)' is unknown"
)
_BARE_OP = re.compile(rb'//[^\n]*|"(?:[^"\\\n]++|\\.)*+"|(?<![\w.@%#!^$])(ad\.\w++)(?!\s*[=,}])')


def advised(diagnostic: Diagnostic, source: SourceFile) -> Diagnostic:
    message = diagnostic.message.strip()
    if unknown := _UNKNOWN_DIALECT.search(message):
        name = unknown["op"] or unknown["dialect"] or unknown["stored"]
        if name := name or _quoted_name(diagnostic, source):
            stock = message.partition(". If this is intended")[0]
            message = f"{stock}: {remedy(name)}"
    elif unknown := re.match(r"unregistered operation '(ad\.[^']*)'", message):
        message += f": {remedy(unknown[1])}"
    elif diagnostic.place is None and not source.is_bytecode:
        # The parser fails without a word at an op of ours in custom form.
        for token in _BARE_OP.finditer(source.content):
            if token[1]:
                return Diagnostic("error", remedy(token[1].decode()), source.place(token.start(1)))
    return diagnostic._replace(message=message)


def _quoted_name(diagnostic: Diagnostic, source: SourceFile) -> str | None:
    """The name of the generic op that ends where the diagnostic points."""
    if diagnostic.place is None or not (line := source.line(diagnostic.place.line)):
        return None
    found = re.search(rb'"([^"]*)"\s*$', line[: diagnostic.place.column - 1][-200:])
    return found[1].decode(errors="replace") if found else None


def remedy(name: str) -> str:
    dialect = name.partition(".")[0]
    if name in OPS:
        return f"write '{name}' in generic form, as \"{name}\"(%x) {{...}} : (...) -> ..."
    if dialect == "ad":
        close = get_close_matches(name, OPS, n=1, cutoff=0.7)
        return f"did you mean '{close[0]}'?" if close else f"its ops are {', '.join(sorted(OPS))}"
    advice = _REMEDIES.get(dialect, _ANY_DIALECT)
    if name in tm_tensor.OP_NAMES:
        advice = "print the export in generic form, with `get_asm(print_generic_op_form=True)`"
    elif name in _EQUIVALENTS:
        advice = f"rewrite it with {_EQUIVALENTS[name]}"
    return f"'{name}' is not part of upstream MLIR; {advice}"
