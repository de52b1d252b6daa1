"""Checks each rule in both modes, to second order and batched. A rule without a case fails.

A case is a public function in a file of Inputs/. Its arguments are drawn from their types.
"""

import re
from pathlib import Path

import pytest

import pullback.passes.ad.rules  # noqa: F401
from derivatives import Family, check_derivatives, transformed_text
from pullback.passes.ad.engine.registry import RULES

SOURCES = [path.read_text() for path in sorted(Path(__file__).with_name("Inputs").glob("*.mlir"))]
CASES = {name: text for text in SOURCES for name in re.findall(r"func\.func @(\w+)", text)}

UNARY = """absf acos asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor log
log10 log1p log2 round roundeven rsqrt sin sinh sqrt tan tanh trunc"""
BINARY = "addf divf maximumf maxnumf minimumf minnumf mulf remf subf"
ELEMENTWISE = [
    *(f"math.{name} %x" for name in UNARY.split()),
    *(f"arith.{name} %x, %y" for name in BINARY.split()),
    *(f"math.{name} %x, %y" for name in ("atan2", "copysign", "powf")),
    *("arith.negf %x", "math.acosh %above_one", "math.fma %x, %y, %above_one"),
]
# These refuse a derivative, or call Python; ../controls.mlir and the tests of `eigh` have cases.
CHECKED_BY_HAND = {
    "ad.undefined_slope",
    "ad.once_differentiable",
    "ad.hook",
    "ad.callback",
    "ad.python",
}


def elementwise_case(ops, type):
    lines = "\n".join(f"%r{k} = {op} : {type}" for k, op in enumerate(ops))
    types = ", ".join([type] * len(ops))
    return f"""
    func.func @f(%x: {type}, %y: {type}) -> ({types}) {{
      %above_one = math.exp %x : {type}
      {lines}
      return {", ".join(f"%r{k}" for k in range(len(ops)))} : {types}
    }}"""


@pytest.mark.parametrize("start", range(0, len(ELEMENTWISE), 11))
def test_elementwise_rules_on_scalars(start):
    check_derivatives(Family(elementwise_case(ELEMENTWISE[start : start + 11], "f64"), "f"))


@pytest.mark.parametrize("type", ["tensor<2xf64>", "tensor<?xf64>"])
def test_elementwise_rules_on_tensors(type):
    text = elementwise_case(ELEMENTWISE[type.count("?") :: 2], type)
    check_derivatives(Family(text, "f", second=False, batched="?" in type))


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    rough = {"step": 1e-2, "tolerance": 2e-2} if name.endswith("_rounded") else {}
    check_derivatives(Family(CASES[name], name), **rough)


def test_rule_has_a_case(monkeypatch):
    """Transforms every case again, and records which rules fire."""
    idle = set()

    def recording(key, rule):
        def fire(*arguments):
            idle.discard(key)
            return rule(*arguments)

        idle.add(key)
        return fire

    for op in RULES.keys() - CHECKED_BY_HAND:
        for kind in ("reverse", "forward", "batch", "expansion", "lowering", "stops"):
            if (rule := getattr(RULES[op], kind)) is not None:
                monkeypatch.setattr(RULES[op], kind, recording((op, kind), rule))
    texts = {"f": elementwise_case(ELEMENTWISE, "tensor<2xf64>"), **CASES}
    for text in dict.fromkeys(texts.values()):
        names = [name for name in texts if texts[name] is text]
        passes = [f"ad-{step}{{func={name}}}" for name in names for step in ("vjp", "jvp")]
        batches = [f"ad-vmap{{func={name}{end}}}" for name in names for end in ("", "_vjp")]
        transformed_text(text, *passes, *batches, "ad-lower")
    assert not idle, "no case fires " + ", ".join(map(str, sorted(idle)))
