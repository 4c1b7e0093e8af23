"""A new built-in float format is one line of `types.py`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
NEIGHBOUR = '        floating("e5m2", '
DECLARATION = '        floating("e4m3b11", 4, 3, 11, "fnuz", "float8_e4m3b11fnuz"),\n'
USER = """
import ml_dtypes, numpy as np, qcc
ops = qcc.compile('''
op encode(x: f32[N]) -> (y: e4m3b11[N]) { y[i] = e4m3b11(x[i]) }
op decode<X>(x: X[N]) -> (y: f32[N]) { y[i] = x[i] }
''')
dtype = ml_dtypes.float8_e4m3b11fnuz
codes, x = np.arange(256, dtype=np.uint8).view(dtype), np.arange(-30, 30, 2**-11, np.float32)
for encode, decode in [(ops.encode, ops.decode), (ops.encode.interpret, ops.decode.interpret)]:
    np.testing.assert_array_equal(decode(codes), codes.astype(np.float32))
    assert encode(x).dtype == dtype and encode(x).tobytes() == x.astype(dtype).tobytes()
"""


def test_one_line_gives_the_language_the_kernels_and_python_a_format(tmp_path):
    for folder in ("qcc", "runtime"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    types = tmp_path / "qcc/ir/types.py"
    types.write_text(types.read_text().replace(NEIGHBOUR, DECLARATION + NEIGHBOUR))
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), "QCC_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", USER], check=True, cwd=tmp_path, env=environment)
