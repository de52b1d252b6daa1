"""Whatever `load` and `parse` are given, they work or raise an Error, and the next call works."""

import codecs
import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from mlir import ir

import pullback
from pullback.compiler.isolation import worker
from pullback.compiler.source.bytecode import to_bytecode
from pullback.dialect.context import new_context

MISSPELLED = (
    "%0 = tensor.expand_shape %v [[0, 1]] output_shape [2, 9] : tensor<2xf32> into tensor<2x1xf32>"
)
HUGE = f"tensor<{2**32}x{2**32}xf64>"
TEXT = """// größer → 大
func.func @f(%x: f64) -> f64 {
  %y = arith.addf %x, %x : f64
  return %y : f64
}
"""
ALIGNED = """
func.func @f() -> tensor<2xf32> {
  %c = arith.constant dense_resource<weights> : tensor<2xf32>
  return %c : tensor<2xf32>
}
{-# dialect_resources: { builtin: { weights: "0x400000000000803F00000040" } } #-}
"""


def bytecode_of(text):
    with new_context():
        return to_bytecode(ir.Module.parse(text).operation)


def in_function(line):
    return f"func.func @f(%x: tensor<2x2xf32>, %v: tensor<2xf32>) {{\n  {line}\n  return\n}}"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("latin-1", errors="replace"),
        lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
        lambda text: codecs.BOM_UTF32_BE + text.encode("utf-32-be"),
        lambda text: text.encode("utf-32-le"),
    ],
    ids=[
        *("crlf", "cr", "bom", "latin-1", "powershell", "utf-16-be-bom", "utf-16-le"),
        *("utf-16-be", "utf-32-bom", "utf-32-be-bom", "utf-32-le"),
    ],
)
def test_files_as_people_save_them(tmp_path, save):
    path = tmp_path / "my modèle (1).mlir"
    path.write_bytes(save(TEXT))
    assert pullback.load(path)["f"](1.5) == 3
    path.write_bytes(save(TEXT.replace("return %y", "return %z")))
    with pytest.raises(pullback.Error) as caught:
        pullback.load(str(path))
    assert caught.value.place == (str(path), 4, 10)


@pytest.mark.parametrize("invalid", [b"\xe9", b"\xff\xfe", b"\x93a\x94 " * 500])
def test_invalid_bytes_leave_the_rest_utf_8(invalid):
    text = b"// " + invalid + TEXT.replace("@f", '@"größe"').encode()
    assert list(pullback.parse(text)) == ["größe"]


def test_an_empty_text_has_no_functions():
    assert len(pullback.parse("")) == 0


def test_resources_keep_any_alignment():
    for source in (ALIGNED, bytecode_of(ALIGNED)):
        np.testing.assert_array_equal(pullback.parse(source)["f"](), [1, 2])


@pytest.mark.parametrize(
    ("call", "builtin", "message"),
    [
        (lambda: pullback.load("absent.mlir"), FileNotFoundError, "'absent.mlir': No such file"),
        (lambda: pullback.load("."), OSError, "Is a directory"),
        (lambda: pullback.load(TEXT), FileNotFoundError, "use `parse` for MLIR text"),
        (lambda: pullback.load(3), TypeError, "expected the path of a file"),
        (lambda: pullback.load("/dev/zero"), ValueError, "binary data"),
        (lambda: pullback.parse(Path("f.mlir")), TypeError, "`load` reads files"),
        (lambda: pullback.parse(b"PK\3\4\0\0junk"), ValueError, "binary data"),
        (lambda: pullback.parse(b'"\xff.op"() : () -> ()'), ValueError, "unregistered dialect"),
        (lambda: pullback.parse(r'"ad.\FF"() : () -> ()'), ValueError, "1:1: .* not valid UTF-8"),
        (lambda: pullback.parse(r'func.func private @"\FF"()'), ValueError, "not valid UTF-8"),
        (lambda: pullback.parse('"ad.vjp"() {of = @g} : () -> i1'), ValueError, "1:1: .* names @g"),
        (lambda: pullback.parse(TEXT.replace("f64", HUGE)), ValueError, "2:1: .* overflows 64"),
        (lambda: pullback.parse(in_function(MISSPELLED)), ValueError, "2:.* output_shape is not"),
    ],
)
def test_bad_input_raises_the_builtin_too(call, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        call()
    assert isinstance(caught.value, pullback.Error)


@pytest.mark.parametrize(
    "line",
    [
        "%0 = linalg.transpose ins(%x : tensor<2x2xf32>) outs(%x : tensor<2x2xf32>) "
        "permutation = (1, 0)",
        "%0 = linalg.reduce { arith.addf } ins(%x : tensor<2x2xf32>) outs(%v : tensor<2xf32>) "
        "dimensions = 1",
        "%0 = arith.constant dense<1.0> : tensor<?xf32>",
    ],
    ids=["transpose", "reduce", "dense"],
)
def test_typos_that_abort_the_parser_name_their_line(line):
    with pytest.raises(pullback.Error) as caught:
        pullback.parse(in_function(line))
    assert caught.value.place[:2] == ("<string>", 2)
    assert list(pullback.parse(TEXT)) == ["f"]


def test_a_crash_that_the_parser_does_not_explain_names_the_input():
    with pytest.raises(ValueError, match=r"'<string>' is malformed, .* parser crashed") as caught:
        pullback.parse("#map = affine_map<() -> (" + "-" * 100_000 + "1)>")
    assert isinstance(caught.value, pullback.Error)
    assert list(pullback.parse(TEXT)) == ["f"]


def test_damaged_bytecode_is_refused_or_read():
    bytecode, rng, refused = bytecode_of(TEXT), random.Random(0), 0
    for length in range(5, len(bytecode), 23):
        with pytest.raises(pullback.Error):
            pullback.parse(bytecode[:length])
    for _ in range(40):
        damaged = bytearray(bytecode)
        damaged[rng.randrange(4, len(damaged))] = rng.randrange(256)
        try:
            pullback.parse(bytes(damaged))
        except pullback.Error:
            refused += 1
    assert refused > 10


def nested_regions(depth):
    return in_function("scf.execute_region { " * depth + "scf.yield } " * depth)


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        (lambda: nested_regions(100_000), "BRACKET_DEPTH"),
        (lambda: "module attributes {a.b = " + "[" * 100_000, "BRACKET_DEPTH"),
        (lambda: in_function("%0 = ub.poison : " + "tuple<" * 100_000), "BRACKET_DEPTH"),
        (lambda: nested_regions(47), "REGION_DEPTH"),
        (lambda: bytecode_of(nested_regions(47)), "REGION_DEPTH"),
        (
            lambda: in_function("%0 = arith.constant dense<1.0> : tensor<10000000000xf32>"),
            "CONSTANT_BYTES",
        ),
    ],
)
def test_a_refusal_names_its_limit(source, limit):
    with pytest.raises(ValueError, match=rf":\d+:\d+: .* past the limit .* PULLBACK_MAX_{limit}"):
        pullback.parse(source())


def test_a_huge_file_is_refused_unread(tmp_path):
    path = tmp_path / "huge.mlir"
    with path.open("wb") as file:
        file.truncate(2**34)
    with pytest.raises(pullback.Error, match="PULLBACK_MAX_INPUT_BYTES"):
        pullback.load(path)


def test_the_environment_moves_a_limit(monkeypatch):
    monkeypatch.setenv("PULLBACK_MAX_REGION_DEPTH", "49")
    assert list(pullback.parse(nested_regions(47))) == ["f"]
    monkeypatch.setenv("PULLBACK_MAX_REGION_DEPTH", "deep")
    with pytest.raises(pullback.Error, match="must be a positive integer"):
        pullback.parse(TEXT)


def test_brackets_in_strings_comments_and_operators_do_not_count():
    sets = "".join(f"#s{i} = affine_set<(d) : (d >= 0, d <= {i})>\n" for i in range(300))
    text = f'{sets}// {"(" * 300}\nmodule attributes {{a.b = "\\"{"[" * 300}"}} {{ {TEXT} }}'
    assert list(pullback.parse(text)) == ["f"]


def test_the_deepest_input_works_on_a_small_thread():
    previous = threading.stack_size(512 * 1024)
    try:
        with ThreadPoolExecutor(1) as pool:
            function = pool.submit(pullback.parse, nested_regions(46)).result()["f"]
            arguments = np.ones((2, 2), np.float32), np.ones(2, np.float32)
            assert pool.submit(function, *arguments).result() == ()
    finally:
        threading.stack_size(previous)


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(8) as pool:
        modules = pool.map(lambda i: pullback.parse(TEXT.replace("@f", f"@f{i}")), range(16))
    assert [list(module) for module in modules] == [[f"f{i}"] for i in range(16)]


def test_an_abort_in_a_child_of_the_worker_is_an_error():
    with pytest.raises(RuntimeError, match=r"compiling @f crashed \(Abort") as caught:
        worker.call_in_child("compiling @f", os.abort)
    assert isinstance(caught.value, pullback.Error)
    assert pullback.parse(TEXT)["f"](1.5) == 3


def test_loaded_functions_are_compiled_in_another_process(tmp_path):
    script = f"""
import os, pullback
from pullback.passes.ad.lower import Lower
os.environ["PULLBACK_CACHE_BYTES"] = "0"
Lower.run = lambda *_: os.abort()
f = pullback.parse({TEXT!r})["f"]
pullback.export(f, to={str(tmp_path / "f.o")!r})
print(f(1.5), pullback.grad(f)(1.5), "llvm.fadd" in f.ir("convert-to-llvm"))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["3.0", "2.0", "True"], done.stderr


def test_a_child_of_the_worker_has_the_environment_as_it_is_now(monkeypatch):
    for value in ("avx2", "sse"):
        monkeypatch.setenv("PULLBACK_TARGET", value)
        assert worker.call_in_child("reading", partial(os.getenv, "PULLBACK_TARGET")) == value


def test_a_killed_worker_is_replaced():
    pullback.parse(TEXT)
    os.kill(worker._state.worker.pid, signal.SIGKILL)
    assert list(pullback.parse(TEXT)) == ["f"]


def test_a_forked_process_has_its_own_worker_and_none_outlives_its_owner():
    script = f"""
import os, sys, pullback
from pullback.compiler.isolation import worker
def parse():
    assert list(pullback.parse({TEXT!r})) == ["f"]
    print(worker._state.worker.pid, flush=True)
parse()
if os.fork() == 0:
    parse()
    sys.exit()
os.wait()
parse()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False)
    before, forked, after = map(int, done.stdout.split())
    assert before == after != forked
    for pid in (before, forked):
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_the_worker_starts_on_a_python_that_cannot_spawn_a_session(run_python):
    code = """
    import os

    def spawn(*arguments, setsid=False, spawn=os.posix_spawn, **options):
        if setsid:
            raise NotImplementedError("setsid unavailable on this platform")
        return spawn(*arguments, **options)

    os.posix_spawn = spawn
    print(len(pullback.parse("")), os.getpgid(pullback.compiler.isolation.worker._state.worker.pid))
    print(os.getpgid(0))
    """
    functions, its_group, our_group = run_python(code).split()
    assert functions == "0"
    assert its_group != our_group
