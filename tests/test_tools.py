"""A test that lacks a program skips, except in continuous integration."""

import pytest

from tests.tools import need


@pytest.mark.parametrize(("setting", "outcome"), [("", pytest.skip), ("1", pytest.fail)])
def test_a_missing_program_names_its_package(setting, outcome, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("QCC_TESTS_NEED_ALL_TOOLS", setting)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as ending:
        need("qemu-aarch64")
    assert ending.type is outcome.Exception
    assert ending.match("needs qemu-aarch64; install qemu-user")
