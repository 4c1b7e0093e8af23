"""Running out of memory changes no output, and memory follows the size of the data."""

import numpy as np
import pytest

import qcc
from tests.faults.processes import output, start

# Each fills a temporary of `n[0]` elements, after it has updated `state`.
TEMPORARIES = {
    "of an input's length": "t[i in 0..n[0]] = 1.5\nt[0] = 2 if n[0] > 0\ny[r] = t[n[0] // 2] + x[r, 0]",
    "of an updated length": "t[i in 0..state[1]] = sin(i)\ny[r] = max[i](t[i] * x[r, 0]) + min[i](t[i])",
    "with no subscript to check": "t[i in 0..n[0]] = sin(i)\ny[r] = max[i](t[i] * x[r, 0]) + min[i](t[i])",
    "ragged": "t[r in 0..R, i in 0..n[r]] = x[r, 0] * sin(i)\ny[r] = max[i](t[r, i]) + min[i](t[r, i])",
    "a product's operand": "p[r, c] = dot[k in 0..n[0]](x[r, 0] + k, x[c, 1] * k)\ny[r] = max[c](p[r, c])",
}


@pytest.mark.parametrize("name", TEMPORARIES)
def test_no_room_for_a_temporary_changes_nothing(name):
    op = qcc.compile(
        "op f(x: f32[R, 2], n: i64[R], inout state: i64[2]) -> (y: f32[R]) {\nrequire R > 0\n"
        f"state[i] = state[i] + n[0]\n{TEMPORARIES[name]}\n}}"
    ).f
    x, state, y = np.ones((3, 2), np.float32), np.zeros(2, np.int64), np.zeros(3, np.float32)
    with pytest.raises(MemoryError):
        op(x, np.full(3, 1 << 50), state, out=y)
    assert not state.any() and not y.any()
    wanted = op.interpret(x, np.full(3, 4), state.copy())
    assert np.array_equal(op(x, np.full(3, 4), state), wanted)
    assert state.tolist() == [4, 4]


def test_a_length_is_read_again_after_its_update():
    op = qcc.compile("""op f(inout n: i64[1], inout a: i32[R, 8]) {
        a[r in 0..n[0], c] = a[r, c] + 1
        n[0] = n[0] + 2
        a[r in 0..n[0], c] = a[r, c] + 10
    }""").f
    a = np.zeros((4, 8), np.int32)
    op(np.ones(1, np.int64), a)
    assert a[:, 0].tolist() == [11, 10, 10, 0]


def test_what_a_require_has_read_is_read_again_after_its_update():
    op = qcc.compile("op f(inout c: i32) -> (y: i32) {\nrequire c > 0\nc = c + 1\ny = c\n}").f
    assert op(np.ones((), np.int32)) == 2


def test_a_block_longer_than_its_axis_takes_no_room():
    script = """
        import resource
        std = qcc.compile("use std")
        x, code = np.ones((64, 30), np.float32), np.ones((10, 30), np.int8)
        wanted = std.linear_int8(x, code, G=32)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for size in (1 << 16, 1 << 20, 1 << 40):
            layer = std.linear_int8.bind(code=code, G=size, X="f32")
            print(np.array_equal(std.linear_int8(x, code, G=size), wanted), np.array_equal(layer(x), wanted))
            print(layer.nbytes < 1 << 16)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 100 << 10)
    """
    assert output(start(script)).split() == ["True"] * 10
