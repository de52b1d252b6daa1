import os
import stat
import threading

import pytest

import pullback
from pullback.compiler import disk_cache
from pullback.compiler.artifact import Artifact


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PULLBACK_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def is_built(key, size=100):
    """Whether asking for `key` builds it. Either way the answer must be right."""
    built, artifact = [], Artifact((key.encode(), b"\n" * size), ("pullback_x",))
    assert disk_cache.cached(key, lambda: built.append(key) or artifact) == artifact
    return bool(built)


def test_another_process_compiles_nothing(folder, run_python):
    call = 'print(load("calls")["square_at"](np.ones((200, 200)), 0))'
    assert run_python(call) == "200.0"
    no_llvm = "from pullback.compiler import codegen; codegen.LLVMModule.__init__ = None\n"
    assert run_python(no_llvm + call) == "200.0"


def test_the_key_holds_the_program_the_compiler_and_the_processor(folder, monkeypatch):
    assert [is_built(key) for key in "aab"] == [True, False, True]
    other_cpu = disk_cache.host()._replace(features=b"+other")
    for name, value in [("_compiler", []), ("host", other_cpu), ("target", "other")]:
        monkeypatch.setattr(disk_cache, name, lambda value=value: value)
        assert [is_built("a"), is_built("a")] == [True, False]


def test_it_is_private(folder):
    is_built("a")
    (entry,) = folder.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, entry)] == [0o700, 0o600]
    entry.chmod(0o666)
    assert [is_built("a"), is_built("a")] == [True, False]
    folder.chmod(0o777)
    assert [is_built("a"), is_built("b")] == [True, True]
    assert list(folder.iterdir()) == [entry]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"!"])
def test_a_corrupt_entry_is_rebuilt(folder, damage):
    is_built("a")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [is_built("a"), is_built("a")] == [True, False]


def test_a_reader_never_sees_half_an_entry(folder):
    is_built("a", 10**6)
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    rewrites = threading.Thread(
        target=lambda: [disk_cache._write(entry, whole[32:]) for _ in range(30)]
    )
    rewrites.start()
    while rewrites.is_alive():
        assert entry.read_bytes() == whole
    assert list(folder.iterdir()) == [entry]


def test_the_least_recently_used_entries_go(folder, monkeypatch):
    monkeypatch.setenv("PULLBACK_CACHE_BYTES", "2500")
    for key in "aba":
        is_built(key, 1000)
        for entry in folder.iterdir():  # a second passes
            os.utime(entry, (entry.stat().st_mtime - 1,) * 2)
    (folder / "notes.txt").write_text("not ours" * 1000)
    assert [is_built(key, 1000) for key in "cab"] == [True, False, True]
    assert len(list(folder.glob("*.pullback"))) == 2
    assert (folder / "notes.txt").exists()


def test_it_can_be_off_or_unusable(folder, monkeypatch):
    folder.write_text("a file is in the way")
    assert [is_built("a"), is_built("a")] == [True, True]
    folder.unlink()
    monkeypatch.setenv("PULLBACK_CACHE_BYTES", "0")
    assert is_built("a")
    assert not folder.exists()
    monkeypatch.setenv("PULLBACK_CACHE_BYTES", "1G")
    with pytest.raises(pullback.Error, match="PULLBACK_CACHE_BYTES"):
        is_built("a")


@pytest.mark.parametrize(("setting", "used"), [("xdg", "home/.cache"), ("{}/xdg", "xdg")])
def test_only_an_absolute_xdg_cache_home_counts(tmp_path, monkeypatch, setting, used):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PULLBACK_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", setting.format(tmp_path))
    is_built("a")
    assert [entry.parent for entry in tmp_path.rglob("*.pullback")] == [
        tmp_path / used / "pullback"
    ]
