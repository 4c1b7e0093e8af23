"""An ops.q that is quick to build for every target."""

from pathlib import Path

Path("ops.q").write_text("op double(x: f32[N]) -> (y: f32[N]) { y[n] = 2 * x[n] }")
