"""The thread pool, a process for each case, since its size is fixed at first use."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    not Path("/proc/self/task").exists(), reason="counts threads in /proc"
)

PRELUDE = """
import os, threading, time
import numpy as np
import pullback

product = pullback.parse('''
  func.func @f(%a: tensor<?x?xf32>, %c: tensor<?x?xf32>) -> tensor<?x?xf32> {
    %r = linalg.matmul ins(%a, %a : tensor<?x?xf32>, tensor<?x?xf32>) outs(%c : tensor<?x?xf32>)
        -> tensor<?x?xf32>
    return %r : tensor<?x?xf32>
  }''')["f"]
a = np.random.default_rng(0).standard_normal((200, 200), np.float32)
for _ in range(20):  # until the native call path is compiled, which takes a thread for a while
    product(a[:2, :2], a[:2, :2])

timers = set()  # the runtime's own threads, which come and go
threading.setprofile(lambda *_: timers.add(str(threading.get_native_id())))

def workers_started_by_a_job():
    before = set(os.listdir("/proc/self/task"))
    np.testing.assert_allclose(product(a, a), np.einsum("ik,kj", a, a) + a, atol=1e-3)
    return len(set(os.listdir("/proc/self/task")) - before - timers)
"""


def run(script, threads, setup=""):
    environment = {**os.environ, "PULLBACK_NUM_THREADS": threads}
    command = [sys.executable, "-W", "ignore", "-c", setup + PRELUDE + textwrap.dedent(script)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def output(script, threads, setup=""):
    done = run(script, threads, setup)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_one_thread_starts_no_worker():
    assert output("print(workers_started_by_a_job())", "1") == ["0"]


@pytest.mark.parametrize(("quota", "most"), [("max", 1024), ("50000", 1)])
def test_default_is_the_usable_cores_within_the_quota(tmp_path, monkeypatch, quota, most):
    monkeypatch.setenv("PULLBACK_CACHE_BYTES", "0")
    (tmp_path / "cgroup").write_text("0::/\n")
    (tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
    setup = "from pullback.passes.cpu.library import cgroups\n"
    setup += f"cgroups.MEMBERSHIPS, cgroups.MOUNT = '{tmp_path}/cgroup', '{tmp_path}'\n"
    threads = min(len(os.sched_getaffinity(0)), most)
    assert output("print(workers_started_by_a_job())", "", setup) == [str(threads - 1)]


@pytest.mark.parametrize("threads", ["1", "3"])
def test_a_forked_child_reads_its_own_thread_count(threads):
    script = """
        workers_started_by_a_job()
        for threads in "14":
            if (child := os.fork()) == 0:
                os.environ["PULLBACK_NUM_THREADS"] = threads
                os._exit(workers_started_by_a_job())
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert output(script, threads) == ["0", "3"]


def test_a_worker_that_leaves_its_callers_core_stays_free_to_return():
    script = """
        workers_started_by_a_job()
        cores = os.sched_getaffinity(0)
        for core in [*cores] * 10:  # the caller chases the worker
            os.sched_setaffinity(0, {core})
            [product(a, a) for _ in range(10)]
        os.sched_setaffinity(0, cores)
        time.sleep(0.3)
        print(all(os.sched_getaffinity(int(t)) == cores for t in os.listdir("/proc/self/task")))
    """
    assert output(script, "2") == ["True"]


def test_concurrent_callers_get_the_same_bits_and_idle_workers_sleep():
    script = """
        print(workers_started_by_a_job())
        expected, agreed = product(a, a), []
        def call():
            agreed.extend(np.array_equal(product(a, a), expected) for _ in range(100))
        callers = [threading.Thread(target=call) for _ in range(8)]
        [caller.start() for caller in callers]
        [caller.join() for caller in callers]
        print(sum(agreed))
        time.sleep(0.3)
        start = time.process_time()
        time.sleep(0.2)
        print(time.process_time() - start < 0.1, np.array_equal(product(a, a), expected))
    """
    assert output(script, "5") == ["4", "800", "True", "True"]


def test_fork_and_exit_in_the_middle_of_a_job():
    script = """
        def forever():
            while True:
                product(a, a)
        threading.Thread(target=forever, daemon=True).start()
        for _ in range(5):
            time.sleep(0.02)
            if (child := os.fork()) == 0:
                os._exit(workers_started_by_a_job())
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert output(script, "3") == ["2"] * 5


def test_a_bad_thread_count_is_named():
    done = run("", "two")
    assert "PULLBACK_NUM_THREADS must be a whole number from 1 to 1024, got 'two'" in done.stderr
