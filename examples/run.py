"""Runs the ops of ops.q, checks them against the interpreter, and times them beside NumPy."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
from timing import compare

import qcc

random = np.random.default_rng(0)


def report(title: str, result: Any, expected: Any, timing: str) -> bool:
    matches = bool(result.tobytes() == expected.tobytes())
    print(f"{title}\n  {'the same bits as' if matches else 'DIFFERS FROM'} the interpreter\n  {timing}")
    return matches


def run_norm(ops: Any, rows: int, width: int) -> bool:
    x = random.standard_normal((rows, width)).astype(np.float16)
    gamma, beta = random.uniform(0.5, 1.5, (2, width)).astype(np.float16)
    arguments = x, gamma, beta, 0.05, 2

    def with_numpy() -> Any:
        wide = x.astype(np.float32)
        rms = np.sqrt(np.mean(wide * wide, axis=-1, keepdims=True) + 1e-5)
        scaled = (wide / rms * gamma.astype(np.float32) + beta.astype(np.float32)) / 0.05 + 2
        return np.clip(np.rint(scaled), -128, 127).astype(np.int8)

    return report(
        f"quant_rms_norm, f16, {rows} x {width}",
        ops.quant_rms_norm(*arguments),
        ops.quant_rms_norm.interpret(*arguments),
        compare(lambda: ops.quant_rms_norm(*arguments), with_numpy),
    )


def run_linear(ops: Any, rows: int, width: int) -> bool:
    x = random.standard_normal((rows, width), np.float32)
    w = random.integers(-127, 128, (width, width), np.int8)
    w_scale = random.uniform(0.001, 0.002, width).astype(np.float32)
    layer = ops.linear.bind(w=w, w_scale=w_scale, X="f32")
    float_weights = w * w_scale[:, None]
    return report(
        f"linear, int8 weights bound, {rows} x {width} x {width}",
        layer(x),
        ops.linear.interpret(x, w, w_scale),
        compare(lambda: layer(x), lambda: x @ float_weights.T),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    source = Path(__file__).with_name("ops.q")
    parser.add_argument("ops", nargs="?", default=source, help="ops.q, or the folder that it was compiled to")
    parser.add_argument("--width", type=int, default=4096)
    arguments = parser.parse_args()
    if arguments.width < 1:
        parser.error("--width must be at least 1")
    try:
        ops = qcc.load(arguments.ops)
        matches = [run_norm(ops, rows, arguments.width) for rows in (1, 512)]
        matches += [run_linear(ops, rows, arguments.width) for rows in (1, 16)]
    except qcc.Error as error:
        sys.exit(str(error))
    return 0 if all(matches) else 1


if __name__ == "__main__":
    sys.exit(main())
