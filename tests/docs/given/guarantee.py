"""An ops.q that is quick to build for every target, and a saved case."""

import shutil
from pathlib import Path

from tests.docs.blocks import ROOT

Path("ops.q").write_text("op linear(x: f32[N], w: f32) -> (y: f32[N]) { y[n] = w * x[n] }")
Path("fuzz-failures").mkdir()
smallest = min(ROOT.glob("tests/fuzz/cases/*.q"), key=lambda path: path.stat().st_size)
shutil.copy(smallest, "fuzz-failures/31-shrunk.q")
