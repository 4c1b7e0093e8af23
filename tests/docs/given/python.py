"""The arrays that the page names, and an ops.q with all the ops that it calls."""

from pathlib import Path

import numpy as np

Path("ops.q").write_text(Path("ops.q").read_text() + 'use "rows.q"\n')
x = np.random.default_rng(0).standard_normal((3, 128), np.float32)
gamma, beta = np.ones(128, np.float32), np.zeros(128, np.float32)
w, w_scale = np.ones((3, 128), np.int8), np.ones(3, np.float32)
