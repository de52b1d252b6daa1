"""Threads, forks, signals, exits and leaks, each in a process of its own."""

import sys

import pytest


def test_eight_threads_compile_and_call_at_once(run_python):
    code = """
    import os, sys, threading
    from concurrent.futures import ThreadPoolExecutor

    os.environ["PULLBACK_CACHE_BYTES"] = "0"
    sys.setswitchinterval(1e-4)
    shared, start = load("calls")["square_at"], threading.Barrier(8)
    slope = pullback.jit(pullback.grad(lambda x: np.sum(x**3)))

    def work(k):
        own, a = pullback.jit(lambda x: x + k), np.full((150, 150), float(k))
        start.wait()
        for _ in range(30):
            assert shared(a, 3) == 150 * k * k
            assert (slope(a) == 3 * k * k).all() and own(1) == 1 + k
            try:
                shared(a, 150)
            except IndexError:
                continue
            return False
        return True

    print(sum(ThreadPoolExecutor(8).map(work, range(8))))
    """
    assert run_python(code) == "8"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_call_and_compile(run_python, method):
    code = f"""
    import multiprocessing, warnings

    warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
    calls, a = load("calls"), np.ones((300, 300))
    calls["square_at"](a, 0)  # starts the pool
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        print(pool.apply(calls["square_at"], (a, 0)), pool.apply(calls["scalars"], (1, 2, 3))[1])
    print(calls["square_at"](a, 0))
    """
    assert run_python(code).split() == ["300.0", "2", "300.0"]


def test_exit_while_other_threads_compile_and_run(run_python):
    code = """
    import atexit, itertools, threading

    calls, running = load("calls"), threading.Barrier(3)

    def repeat(work):
        work(0)
        running.wait()
        for k in itertools.count(1):
            work(k)

    multiply = lambda _: calls["square_at"](np.ones((300, 300)), 0)
    compile = lambda _: calls["pairs"].program.compile()
    for work in (multiply, compile):
        threading.Thread(target=repeat, args=[work], daemon=True).start()
    atexit.register(lambda: print(calls["counted"](0)))
    running.wait()
    """
    assert run_python(code) == "1.0"


def test_ctrl_c_stops_every_kind_of_long_loop(run_python, pipeline):
    """Each would run for hours, so the test has no need of a clock."""
    code = f"""
    import os, signal, threading

    os.environ["PULLBACK_PIPELINE"] = {pipeline!r}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    calls = load("calls")
    cases = [("counted", 3, 2**60), ("until", 0.0, 2.0), ("pairs", np.ones(3), np.ones(3 * 10**6))]
    for name, short, endless in cases:
        results = [calls[name](short) for _ in range(20)]
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            calls[name](endless)
        except KeyboardInterrupt:
            print(name, np.array_equal(calls[name](short), results[0]))
    """
    assert run_python(code).split() == ["counted", "True", "until", "True", "pairs", "True"]


GROWTH = """
    import contextlib, ctypes, gc

    def growth(work, count, first=20):
        def resident():
            gc.collect()
            ctypes.CDLL(None).malloc_trim(0)  # what is free but not returned is no leak
            return int(open("/proc/self/statm").read().split()[1]) * 4096

        for k in range(first):
            work(k)
        before = resident()
        for k in range(first, first + count):
            work(k)
        return resident() - before
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@on_linux
def test_memory_is_flat_over_calls_and_failures(run_python):
    code = """
    calls, x, a = load("calls"), np.ones((2, 2)), np.ones((60, 60))

    def fail(_):
        with contextlib.suppress(IndexError):
            calls["square_at"](a, 60)

    print(growth(lambda k: calls["scalars"](np.int8(1), k, 0.5), 100_000))
    print(growth(lambda _: calls["subtract"](x, x.T), 100_000))
    print(growth(fail, 2000))
    """
    assert max(map(int, run_python(GROWTH + code).split())) < 500_000


@on_linux
def test_memory_is_flat_over_functions_that_are_dropped(run_python):
    """The allowance is for fragmentation: a context alone takes 2 MB."""
    code = """
    import os
    from pullback.compiler import driver

    os.environ["PULLBACK_CACHE_BYTES"], driver._PROGRAMS_KEPT = "0", 4
    print(growth(lambda k: pullback.jit(lambda x: x + k)(1.0), 300, first=120))
    """
    assert int(run_python(GROWTH + code)) < 15_000_000


def test_a_first_call_imports_no_dialect_classes_and_leaves_the_bindings_able_to(run_python):
    code = """
    import sys
    from mlir import ir

    pullback.jit(pullback.grad(lambda x: np.sum(x * x)))(np.ones(3))
    print("mlir.dialects.linalg" in sys.modules)
    module = ir.Module.parse("func.func private @f()", ir.Context())
    print(type(module.body.operations[0]).__name__)
    """
    assert run_python(code).split() == ["False", "FuncOp"]


@on_linux
def test_compiling_keeps_llvm_out_of_the_global_symbols(run_python):
    """There it would make another copy of LLVM, such as torch-mlir's, abort on import."""
    code = """
    import ctypes

    pullback.jit(np.cosh)(1.0)
    print(hasattr(ctypes.CDLL(None), "LLVMContextCreate"))
    """
    assert run_python(code) == "False"
