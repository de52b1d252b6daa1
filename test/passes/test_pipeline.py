"""Textual pipelines and pass options."""

import re

import pytest
from mlir import ir

from pullback.dialect.context import new_context
from pullback.dialect.errors import InvalidIR
from pullback.passes.declaration import PASSES, Pass, option
from pullback.passes.pipeline import Nested, parse_flag, parse_pipeline


class Sample(Pass):
    flag = "sample"

    func: str = option("")
    wrt: tuple[int, ...] | None = option("", default=None)
    in_axes: tuple[int | None, ...] = option("", default=())
    size: int | None = option("", default=None)
    split: bool = option("", default=False)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(PASSES, "sample", Sample)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("func=f", Sample("f")),
        ("  func='a b'  split ", Sample("a b", split=True)),
        ("func=f wrt=0,2 split=false", Sample("f", wrt=(0, 2))),
        ("func=f wrt={0, 2}", Sample("f", wrt=(0, 2))),
        ("wrt= func=f", Sample("f", wrt=())),
        ("func=f in-axes=-1,none size=0", Sample("f", in_axes=(-1, None), size=0)),
    ],
)
def test_options_follow_their_annotations(text, expected):
    assert parse_flag("sample", text) == expected
    assert parse_pipeline(f"builtin.module(sample{{{text}}})") == [expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs the option func=<string>"),
        ("func=", "expects func=<string>, got ''"),
        ("func=f fun=g", "has no option 'fun'; its options are: func, wrt, in-axes, size, split"),
        ("func=f func=g", "was given option 'func' twice"),
        ("func=f wrt=0,none", "expects wrt=<int,...>, got '0,none'"),
        (f"func=f size={2**63}", "expects size=<int>"),
        ("func=f split=maybe", "expects split=<bool>"),
        ("=f", "expects options as name=value"),
    ],
)
def test_bad_options_are_named(text, message):
    with pytest.raises(InvalidIR, match=re.escape(f"pass 'sample' {message}")):
        parse_flag("sample", text)


def test_a_pipeline_splits_at_our_passes():
    first, ours, nested = parse_pipeline(
        "builtin.module(func.func(cse, canonicalize{disable-patterns={a,b}}), sample{func=f},"
        " builtin.module(sample{func=g}))"
    )
    assert str(first.element) == "func.func(cse,canonicalize{disable-patterns={a,b}})"
    assert (ours, nested) == (Sample("f"), Nested((Sample("g"),)))


def test_nested_passes_run_only_inside():
    unused = "func.func private @unused()"
    with new_context():
        module = ir.Module.parse(f"module {{ {unused} module {{ {unused} }} }}")
        Nested((parse_flag("symbol-dce"),)).run(module.operation)
        assert str(module).count("@unused") == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cse", "wrapped with the anchor operation type"),
        ("func.func(cse)", "write 'builtin.module(func.func(...))'"),
        ("builtin.module(cse", "expected ',' or ')' in the pass pipeline, got its end"),
        ("builtin.module(cse))", "expected ',' or the end in the pass pipeline, got ')'"),
        ("builtin.module(cse,,cse)", "expected the name of a pass or an op"),
        ("builtin.module(cse{a=1)", "expected options that end with '}'"),
        ("builtin.module(func.func(sample{func=f}))", "cannot nest in 'func.func'"),
        ("builtin.module(" * 5000, "deeper than the limit of 32"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_pipelines_are_named(text, message):
    with pytest.raises(InvalidIR, match=re.escape(message)):
        parse_pipeline(text)
