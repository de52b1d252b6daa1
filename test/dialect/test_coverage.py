"""The lit tests of this folder leave out no op and no verifier error."""

import ast
import contextlib
import traceback
from pathlib import Path

from mlir import ir

from pullback import dialect
from pullback.dialect.context import new_context, problems
from pullback.dialect.declaration import OPS

HERE = Path(__file__).parent


def test_every_op_takes_the_round_trip():
    text = (HERE / "roundtrip.mlir").read_text()
    assert [name for name in OPS if name.startswith("ad.") and f'NEXT: "{name}"(' not in text] == []


def test_every_verifier_error_has_a_case():
    raises = {
        (path.name, node.lineno)
        for path in Path(dialect.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Raise) and ast.unparse(node).startswith("raise InvalidIR(")
    }
    assert raises
    cases = [case for path in HERE.glob("*.mlir") for case in path.read_text().split("// -----")]
    with new_context():
        for case in cases:
            with contextlib.suppress(ir.MLIRError):  # IRDL's own errors
                module = ir.Module.parse(case)
                for error in problems(module.operation):
                    origin = traceback.extract_tb(error.__context__.__traceback__)[-1]
                    raises.discard((Path(origin.filename).name, origin.lineno))
    assert sorted(raises) == [], "add cases to test/dialect/invalid-*.mlir"
