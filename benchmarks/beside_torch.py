"""Times Q4_0 layers alone, and between torch's parallel loops, whose workers then spin on the same cores."""

import statistics
import time
from collections.abc import Callable

import torch

import qcc
from benchmarks import threads

SHAPES = ((1, 576, 1536), (1, 4096, 4096), (16, 2048, 2048), (256, 2048, 2048))
ROUNDS, TURN_SECONDS = 9, 0.06


def turn(layer: Callable[[torch.Tensor], object], x: torch.Tensor, between: Callable[[], object]) -> float:
    """Gives the median time of the layer, without that of `between`."""
    threads.wait_until_parked()
    times, deadline = [], time.perf_counter() + TURN_SECONDS
    while time.perf_counter() < deadline:
        between()
        start = time.perf_counter()
        layer(x)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    std = qcc.compile("use std", threads=torch.get_num_threads())
    # Just enough for torch to use all its threads, so that the weights stay in the caches.
    other = torch.zeros(32769 * (torch.get_num_threads() - 1) + 1, dtype=torch.uint8)
    print("| M x K x N | alone | beside torch | loss |\n|---|---|---|---|")
    for m, k, n in SHAPES:
        layer, x = std.q4_0_linear_int8.bind(w=std.q4_0_encode(torch.randn(n, k))), torch.randn(m, k)
        layer(x)
        rounds = [
            (turn(layer, x, lambda: None), turn(layer, x, lambda: other.add_(1))) for _ in range(ROUNDS)
        ]
        alone, beside = (statistics.quantiles(times)[0] * 1e6 for times in zip(*rounds, strict=True))
        print(f"| {m} x {k} x {n} | {alone:,.1f} us | {beside:,.1f} us | {1 - alone / beside:.0%} |")


if __name__ == "__main__":
    main()
