"""Whole calls, while the cache is raced for, damaged, moved or out of bounds."""

import errno
import os
import shutil

import pytest

import qcc
from qcc.jit import cache, native
from tests.faults.processes import CALL, PROGRAM, X, fresh, output, start


def test_processes_race_on_an_empty_cache(empty_cache):
    assert [output(process) for process in [start(CALL) for _ in range(4)]] == ["2000000\n"] * 4
    assert {path.suffix for path in empty_cache.iterdir()} == {".qcc"}


def test_a_cache_that_is_cut_short_or_deleted_in_mid_run(builds, empty_cache):
    loaded = fresh()
    assert loaded(X).tolist() == fresh()(X).tolist() == [[2, 4]]
    assert len(builds) == 1
    for path in empty_cache.iterdir():
        os.truncate(path, path.stat().st_size // 2)
    assert loaded(X).tolist() == fresh()(X).tolist() == [[2, 4]]
    shutil.rmtree(empty_cache)
    assert loaded(X).tolist() == fresh()(X).tolist() == fresh()(X).tolist() == [[2, 4]]
    assert len(builds) == 3


@pytest.mark.parametrize("problem", ["full", "read-only"])
def test_a_cache_that_cannot_be_written(builds, empty_cache, monkeypatch, problem):
    def refuse(*_):
        raise OSError(errno.ENOSPC if problem == "full" else errno.EROFS, problem)

    fresh()(X)
    before = set(empty_cache.iterdir())
    monkeypatch.setattr(cache.tempfile, "mkstemp", refuse)
    monkeypatch.setattr(cache.os, "utime", refuse)
    assert fresh()(X).tolist() == fresh(PROGRAM + "\n")(X).tolist() == [[2, 4]]
    assert (len(builds), set(empty_cache.iterdir())) == (2, before)


def test_the_key_covers_used_files_the_target_and_qcc_itself(builds, empty_cache, tmp_path, monkeypatch):
    folder = tmp_path / "a b'\"$(c) */ é\\"
    folder.mkdir(parents=True)
    (folder / "main.q").write_text('use "g.q"\nop f(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = g(x[m, n]) }')
    for factor in (2, 3, 2):
        (folder / "g.q").write_text(f"fn g(v) = {factor} * v")
        assert qcc.load(folder / "main.q", target="generic").f(X)[0, 0] == factor
    assert len(builds) == 2
    qcc.load(folder / "main.q", target="avx2:emulated").f(X)
    monkeypatch.setattr(cache, "compiler_fingerprint", lambda: "edited")
    qcc.load(folder / "main.q", target="generic").f(X)
    assert len(builds) == 4


def test_a_cache_moved_to_a_lesser_cpu_is_a_miss(builds, monkeypatch):
    is_generic = qcc.targets() == ["generic"]
    fresh(target=None)(X)
    monkeypatch.setattr(native, "cpu_has", lambda feature: False)
    assert fresh(target=None)(X).tolist() == [[2, 4]]
    assert len(builds) == (1 if is_generic else 2)


def test_a_cache_that_others_can_write_to_is_neither_read_nor_written(builds, empty_cache):
    fresh()(X)
    empty_cache.chmod(0o777)
    before = {path: path.stat().st_ino for path in empty_cache.iterdir()}
    with pytest.warns(UserWarning, match="other users can write"):
        assert fresh()(X).tolist() == [[2, 4]]
    assert len(builds) == 2
    assert {path: path.stat().st_ino for path in empty_cache.iterdir()} == before
    assert not cache.usage().is_trusted


def test_odd_characters_in_the_caches_path(builds, tmp_path, monkeypatch):
    monkeypatch.setenv("QCC_CACHE_DIR", str(tmp_path / "-a b'\"$(c);é\n%s\udcff" / "deeper"))
    assert fresh()(X).tolist() == fresh()(X).tolist() == [[2, 4]]
    assert len(builds) == 1


def test_the_cache_is_shown_and_cleared_while_in_use(builds, empty_cache):
    assert cache.usage() == (empty_cache, 0, 0, cache.SIZE_LIMIT, True)
    op = fresh()
    op(X)
    (path,) = empty_cache.iterdir()
    shown = cache.usage()
    assert (shown.entries, shown.size) == (1, path.stat().st_size)
    assert cache.clear() == shown
    assert cache.usage().entries == 0
    assert op(X).tolist() == [[2, 4]]
