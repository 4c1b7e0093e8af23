"""Compares examples/llama.py with llama.cpp on GGUF files of a real model, by their logits."""

import argparse
import runpy
from pathlib import Path

import numpy as np

from benchmarks.data import EXAMPLES, Array
from benchmarks.model import TRAINED, gguf_file, text_tokens
from benchmarks.peers import llama_cpp
from benchmarks.workloads.llama import FILE_TYPES

LENGTH = 512


def divergence(expected: Array, found: Array) -> float:
    """Gives the mean KL divergence of the rows' distributions, in nats."""
    total = 0.0
    for rows in zip(expected, found, strict=True):
        p, q = (row - np.log(np.exp(row).sum()) for row in (np.float64(row - row.max()) for row in rows))
        total += np.exp(p) @ (p - q)
    return total / len(expected)


def compare_logits(paths: dict[str, Path], tokens: Array) -> None:
    def theirs(path: Path, has_flash_attention: bool = False) -> Array:
        decoder = llama_cpp.Decoder(path, TRAINED.words, LENGTH, 1, has_flash_attention)
        return np.array([decoder.feed(tokens[at : at + 1], at).copy() for at in range(len(tokens))])

    example, exact = runpy.run_path(str(EXAMPLES / "llama.py")), theirs(paths["F16"])
    print("| file | qcc from llama.cpp | llama.cpp from itself | qcc from F16 | llama.cpp from F16 |")
    print("|---|---|---|---|---|")
    for name in [name for name in paths if name != "F16"]:
        ours = example["Llama"](example["File"](paths[name]), LENGTH).feed(tokens, every=True)
        plain = theirs(paths[name])
        pairs = (plain, ours), (plain, theirs(paths[name], True)), (exact, ours), (exact, plain)
        print(f"| {name} |", *(f"{divergence(*pair):.4f} |" for pair in pairs), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_model", description=__doc__)
    add = parser.add_argument
    add("part", choices=("files", "logits"), help="`files` only makes them, and prints their paths")
    add("-f", "--file", choices=FILE_TYPES, action="append", help="may be repeated (default: all)")
    options = parser.parse_args()

    paths = {name: gguf_file(TRAINED, name) for name in options.file or FILE_TYPES}
    if options.part == "files":
        print(*paths.values(), sep="\n")
    else:
        compare_logits({**paths, "F16": gguf_file(TRAINED, "F16")}, text_tokens(TRAINED, LENGTH))


if __name__ == "__main__":
    main()
