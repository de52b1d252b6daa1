"""Ctrl-C does not wait for a compile's native code."""

import signal
import subprocess
import sys
import textwrap

import pytest

# One native call takes its turn only once a lock is released, so no clock is needed.
STUCK = """
import ctypes, os, signal, threading, numpy as np, pullback
from pullback.dialect import unlocked
from pullback.runtime.llvm.api import api

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(256)
libc.pthread_mutex_init(mutex, None)
libc.pthread_mutex_lock(mutex)
real, went_on = {call}, []

def stuck(*arguments):
    {call} = real
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    libc.pthread_mutex_lock(mutex)
    result = real(*arguments)
    went_on.append(True)
    return result

f = pullback.jit(pullback.grad(lambda x: np.sum(np.sin(x) * {seed})))
{call} = stuck
"""


@pytest.mark.parametrize(("call", "seed"), [("unlocked._run", 17), ("api.RunPasses", 19)])
def test_ctrl_c_leaves_a_compile_behind_and_the_next_works(run_python, call, seed):
    rest = """
    try:
        f(np.zeros(3))
    except KeyboardInterrupt:
        print(f(np.zeros(3))[0], went_on)
    libc.pthread_mutex_unlock(mutex)
    """
    assert run_python(STUCK.format(call=call, seed=seed) + textwrap.dedent(rest)) == f"{seed}.0 []"


def test_ctrl_c_ends_a_script_that_is_still_compiling():
    code = STUCK.format(call="api.RunPasses", seed=23) + "f(np.zeros(3))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120)
    assert done.returncode == -signal.SIGINT
