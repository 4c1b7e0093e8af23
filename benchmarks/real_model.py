"""Compares examples/llama.py with llama.cpp on GGUF files of a real model: the logits, and the speed."""

import argparse
import runpy
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from benchmarks import timing
from benchmarks.data import EXAMPLES, REAL_MODEL, Array
from benchmarks.model import WORDS
from benchmarks.peers import ggml_build, llama_cpp
from benchmarks.workloads.llama import FILE_TYPES, TASKS

LENGTH = 512


def make_file(model: Path, file_type: str) -> Path:
    """With llama.cpp's converter and its quantizer, unless it is there already."""
    path = ggml_build.package_folder() / f"{REAL_MODEL.rpartition('/')[2]}-{file_type}.gguf"
    if not path.exists():
        converter = ggml_build.source_folder() / "convert_hf_to_gguf.py"
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            made = Path(folder) / path.name
            if file_type == "F16":
                command = [sys.executable, converter, model, "--outtype", "f16", "--outfile", made]
                subprocess.run(command, check=True)
            else:
                llama_cpp.quantize(make_file(model, "F16"), made, gguf.LlamaFileType[f"MOSTLY_{file_type}"])
            made.rename(path)
    return path


def divergence(expected: Array, found: Array) -> float:
    """The mean KL divergence of the rows' distributions, in nats."""
    total = 0.0
    for rows in zip(expected, found, strict=True):
        p, q = (row - np.log(np.exp(row).sum()) for row in (np.float64(row - row.max()) for row in rows))
        total += np.exp(p) @ (p - q)
    return total / len(expected)


def _ours(path: Path, threads: int) -> Any:
    example = runpy.run_path(str(EXAMPLES / "llama.py"))
    return example["Llama"](example["File"](path), LENGTH, threads=threads)


def _theirs(path: Path, threads: int, has_flash_attention: bool) -> llama_cpp.Decoder:
    return llama_cpp.Decoder(path, WORDS, LENGTH, threads, has_flash_attention)


def compare_logits(paths: dict[str, Path], tokens: Array) -> None:
    def theirs(path: Path, has_flash_attention: bool = False) -> Array:
        decoder = _theirs(path, 1, has_flash_attention)
        return np.array([decoder.feed(tokens[at : at + 1], at).copy() for at in range(len(tokens))])

    exact = theirs(paths["F16"])
    print("| file | qcc from llama.cpp | llama.cpp from itself | qcc from F16 | llama.cpp from F16 |")
    print("|---|---|---|---|---|")
    for name in [name for name in paths if name != "F16"]:
        ours, plain = _ours(paths[name], 1).feed(tokens, every=True), theirs(paths[name])
        pairs = (plain, ours), (plain, theirs(paths[name], True)), (exact, ours), (exact, plain)
        print(f"| {name} |", *(f"{divergence(*pair):.4f} |" for pair in pairs), flush=True)


def compare_speed(name: str, path: Path, tokens: Array, threads: int, seconds: float) -> None:
    ours, peers = _ours(path, threads), {f"flash={flash}": _theirs(path, threads, flash) for flash in (0, 1)}

    def run(parts: list[Array]) -> None:
        ours.length = 0
        for part in parts:
            ours.feed(part)

    cells = []
    for length, count, _ in TASKS.values():
        parts = np.split(tokens[:length], count)
        calls = {"qcc": partial(run, parts), **{key: partial(peer.run, parts) for key, peer in peers.items()}}
        rounds = timing.interleave(calls, seconds, is_threaded=threads > 1, pace=timing.BRIEF)
        speeds = {key: length / timing.summarise(times)[0] for key, times in rounds.items()}
        speed, best = speeds.pop("qcc"), max(speeds.values())
        cells.append(f"{speed:,.0f} | {best:,.0f} | {speed / best:.2f} x |")
    print(f"| {name} | {threads} |", *cells, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_model", description=__doc__)
    add = parser.add_argument
    add("part", choices=("files", "logits", "speed"), help="`files` only makes them, and prints their paths")
    add("-f", "--file", choices=FILE_TYPES, action="append", help="may be repeated (default: all)")
    add("-t", "--threads", type=int, action="append", help="may be repeated (default: 1 and 2)")
    add("-s", "--seconds", type=float, default=15, help="of rounds for each ratio (default: 15)")
    options = parser.parse_args()

    model = Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "*.safetensors", "merges.txt"]))
    paths = {name: make_file(model, name) for name in options.file or FILE_TYPES}
    text = (EXAMPLES / "alice.txt").read_text("utf-8")
    tokens = np.int32(Tokenizer.from_file(str(model / "tokenizer.json")).encode(text).ids[:LENGTH])
    if options.part == "files":
        print(*paths.values(), sep="\n")
    elif options.part == "logits":
        compare_logits({**paths, "F16": make_file(model, "F16")}, tokens)
    else:
        print("| file | threads |", *(f"{task}: qcc | llama.cpp | ratio |" for task in TASKS))
        print("|---" * (2 + 3 * len(TASKS)) + "|")
        for name, path in paths.items():
            for threads in options.threads or (1, 2):
                compare_speed(name, path, tokens, threads, options.seconds)


if __name__ == "__main__":
    main()
