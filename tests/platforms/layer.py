"""The op of ops.q, its inputs, and what it gives on Linux. program.c makes the same inputs."""

from pathlib import Path

import numpy as np

OPS = Path(__file__).with_name("ops.q")
ROWS, COLUMNS, DEPTH = 37, 200, 301


def _draws(count):
    return (np.arange(count, dtype=np.uint32) * np.uint32(2654435761) >> np.uint32(13)).astype(np.uint8)


X = _draws(ROWS * DEPTH).reshape(ROWS, DEPTH).astype(np.float32) / 2 - 64
W = _draws(COLUMNS * DEPTH).reshape(COLUMNS, DEPTH).view(np.int8)
AT = np.arange(ROWS, dtype=np.int32) * 5 % ROWS
LINUX_DIGEST = 723944283


def digest(y):
    words = np.asarray(y).view(np.uint32).ravel()
    return int((words * (2 * np.arange(words.size, dtype=np.uint32) + 1)).sum(dtype=np.uint32))
