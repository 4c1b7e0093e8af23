"""A library's functions work out a size in C as the language does."""

import pytest

from qcc.codegen.standalone.sizes import print_size
from qcc.frontend import parse
from tests.codegen.running import Toolchain, run_program


@pytest.mark.parametrize("size", ["where(a < n, 2, 9)", "min(n | -8, 0) + 5", "max(where(a > 0, n, -1), 2)"])
def test_a_u32_does_not_make_its_neighbours_unsigned(size, tmp_path):
    op = parse(f"op f(a: i32, n: u32) -> (y: f32[{size}]) {{ y[i] = 1 }}").instantiate("f", {})
    source = f"""
    #include <stdint.h>
    int64_t qcc_size_add(int64_t a, int64_t b) {{ return a + b; }}
    int64_t qcc_size_min(int64_t a, int64_t b) {{ return a < b ? a : b; }}
    int64_t qcc_size_max(int64_t a, int64_t b) {{ return a < b ? b : a; }}
    int64_t size(int32_t a, uint32_t n) {{
        (void)a;
        return {print_size(op.results[0].shape[0], {"a": "a", "n": "n"})};
    }}
    int main(void) {{ return size(-1, 5); }}
    """
    Toolchain().compile(source, "-o", tmp_path / "size")
    assert run_program(tmp_path / "size").returncode == 2
