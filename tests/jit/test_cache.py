"""The disk cache's entries. tests/faults/test_cache.py has the same faults around whole calls."""

import os
import pwd
import resource
import shutil

import pytest

from qcc.cli import main
from qcc.jit import cache

ENTRY = cache.Entry({"slots": [1, "two\n"]}, bytes(range(256)) * 4)
KEY = cache.key("one")

pytestmark = pytest.mark.usefixtures("empty_cache")


def test_an_entry_is_one_private_file(empty_cache):
    assert cache.read(KEY) is None
    cache.write(KEY, ENTRY)
    assert cache.read(KEY) == ENTRY
    (path,) = empty_cache.iterdir()
    assert path.stat().st_mode & 0o077 == empty_cache.stat().st_mode & 0o077 == 0


def test_any_damage_is_a_miss(empty_cache):
    cache.write(KEY, ENTRY)
    (path,) = empty_cache.iterdir()
    whole = path.read_bytes()
    for position in range(0, len(whole), 7):
        for damaged in (
            whole[:position],
            whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :],
        ):
            path.write_bytes(damaged)
            assert cache.read(KEY) is None


def test_an_entry_under_another_name_is_a_miss(empty_cache):
    cache.write(KEY, ENTRY)
    shutil.copy(empty_cache / f"{KEY}.qcc", empty_cache / f"{cache.key('two')}.qcc")
    assert cache.read(cache.key("two")) is None


def test_a_pipe_in_place_of_an_entry_is_a_miss(empty_cache):
    empty_cache.mkdir(mode=0o700)
    os.mkfifo(empty_cache / f"{KEY}.qcc")
    assert cache.read(KEY) is None


def test_what_others_can_write_is_not_trusted(empty_cache):
    cache.write(KEY, ENTRY)
    (path,) = empty_cache.iterdir()
    path.chmod(0o666)
    assert cache.read(KEY) is None
    path.chmod(0o600)
    empty_cache.chmod(0o777)
    with pytest.warns(UserWarning, match="other users can write"):
        assert cache.read(KEY) is None
        cache.write(cache.key("two"), ENTRY)
    assert list(empty_cache.iterdir()) == [path]


def test_a_write_that_runs_out_of_room_leaves_nothing(empty_cache):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        cache.write(KEY, ENTRY)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(empty_cache.iterdir()) == []


def test_a_folder_that_cannot_be_made_is_a_miss(empty_cache):
    empty_cache.write_text("a file")
    cache.write(KEY, ENTRY)
    assert cache.read(KEY) is None
    assert empty_cache.read_text() == "a file"


def test_a_user_with_no_home_has_no_cache(tmp_path, monkeypatch, capsys):
    for name in ("QCC_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    cache.write(KEY, ENTRY)
    assert cache.read(KEY) is None and os.listdir() == []
    assert main(["cache"]) == 1 and "set QCC_CACHE_DIR" in capsys.readouterr().err


def test_the_longest_unused_entries_go_first(empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 3500)
    keys = [cache.key(number) for number in range(4)]
    for age, key in enumerate(keys[:3]):
        cache.write(key, ENTRY)
        os.utime(empty_cache / f"{key}.qcc", (age, age))
    cache.read(keys[0])
    cache.write(keys[3], ENTRY)
    assert [cache.read(key) is not None for key in keys] == [True, False, True, True]


def test_only_its_own_files_are_removed(empty_cache, monkeypatch):
    cache.write(KEY, ENTRY)
    (empty_cache / "notes.qcc").write_text("mine")
    monkeypatch.setattr(cache, "SIZE_LIMIT", 1)
    cache.write(KEY, ENTRY)
    cache.clear()
    assert [path.name for path in empty_cache.iterdir()] == ["notes.qcc"]
