"""CPU quotas, read from files that are laid out as Linux has them."""

import ctypes

import pytest

from pullback.compiler.externals import native_library
from pullback.passes.builders.native.addresses import word
from pullback.passes.cpu.library import cgroups
from pullback.passes.ir.functions import Symbols

V1 = "5:cpuset:/other\n4:cpu,cpuacct:/docker/a\n0::/\n"


def v1(group, quota):
    return {f"cpu/{group}/cpu.cfs_quota_us": quota, f"cpu/{group}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("memberships", "files", "cores"),
    [
        (None, {}, 16),
        ("junk\n\n0::/a\n", {"a/cpu.max": "junk"}, 16),
        ("0::/\n", {"cpu.max": "max 100000"}, 16),
        ("0::/\n", {"cpu.max": "250000 100000"}, 3),
        ("0::/\n", {"cpu.max": "6400000 100000"}, 16),
        ("0::/a/b\n", {"a/cpu.max": "20000 10000", "a/b/cpu.max": "400000 100000"}, 2),
        ("0::/a/b:c", {"a/cpu.max": "max 100000", "a/b:c/cpu.max": "400000 100000"}, 4),
        (V1, v1("docker/a", -1), 16),
        (V1, v1("docker/a", 400000) | v1("other", 100000), 4),
        (V1, v1(".", 50000), 1),
        ("3:cpuacct,cpu:/a\n", v1("a", 200000), 2),
        ("3:cpuacct:/cpu,\n", v1(".", 200000), 16),
    ],
)
def test_the_tightest_quota_bounds_the_cores(tmp_path, monkeypatch, memberships, files, cores):
    monkeypatch.setenv("PULLBACK_CACHE_BYTES", "0")
    monkeypatch.setattr(cgroups, "MEMBERSHIPS", str(tmp_path / "cgroup"))
    monkeypatch.setattr(cgroups, "MOUNT", str(tmp_path))
    if memberships is not None:
        (tmp_path / "cgroup").write_text(memberships)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")

    def build(module):
        Symbols(module).define("f", [word()], lambda n: [cgroups.within_quota(*n)], private=False)

    within_quota = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
    assert within_quota(native_library(build, "f").address("f"))(16) == cores
