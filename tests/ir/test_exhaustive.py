"""`scripts/exhaustive.py` passes a right cast, and sees a wrong cast or function."""

import pytest

from scripts import exhaustive


@pytest.fixture(scope="module")
def helper():
    return exhaustive.build_helper()


def plant(monkeypatch, formula, chunks):
    """Makes the script sweep `formula`, on only some chunks, whatever it asks for."""
    sweep = exhaustive.sweep
    monkeypatch.setattr(exhaustive, "CHUNKS", chunks)
    monkeypatch.setattr(exhaustive, "sweep", lambda type_, _, target: sweep(type_, formula, target))


AROUND_ONE = range(0x3F000000, 0x40800000, exhaustive.CHUNK)


@pytest.mark.parametrize(
    ("name", "formula", "first_wrong"),
    [
        ("e4m3", "e4m3(x[i])", None),
        ("e4m3", "e4m3(f16(x[i]))", 0x3F080001),
        ("i32", "i32(x[i])", None),
        ("i32", "i32(x[i], round = away)", 0x3F000000),
    ],
)
def test_casts(helper, monkeypatch, name, formula, first_wrong):
    plant(monkeypatch, formula, AROUND_ONE)
    assert exhaustive.first_wrong(helper, name, "even", True, None) == first_wrong


@pytest.mark.parametrize(("formula", "is_close"), [("exp(x[i])", True), ("exp2(x[i] * 1.442695)", False)])
def test_functions(helper, monkeypatch, formula, is_close):
    plant(monkeypatch, formula, AROUND_ONE)
    assert (exhaustive.summarise(helper, "exp", None).error <= exhaustive.MOST_ULP) == is_close
