"""The decoder in examples/llama.py, beside llama.cpp on the same file."""

import runpy
from functools import partial

import numpy as np

from benchmarks import model
from benchmarks.contest import Contest, Contestant, Target, timed_row
from benchmarks.data import EXAMPLES, Array, Random
from benchmarks.rows import Setting
from benchmarks.timing import Call

FILE_TYPES = ("Q8_0", "Q4_0", "Q4_K_M")
TASKS = {"prompt": (512, 1, 1.2), "generation": (128, 128, 1.05)}  # tokens, calls and target
TOLERANCE = 5e-2  # the two round their activations differently, in every layer


def contest(file_type: str, task: str) -> Contest:
    (length, calls, factor), path = TASKS[task], model.quantized_file(file_type)
    parts = np.split(Random().integers(0, model.WORDS, length), calls)

    def ours(setting: Setting) -> Call:
        example = runpy.run_path(str(EXAMPLES / "llama.py"))
        decoder = example["Llama"](example["File"](path), length, threads=setting.threads)

        def call() -> Array:
            decoder.length = 0
            for tokens in parts:
                logits: Array = decoder.feed(tokens)
            return logits

        return call

    def theirs(setting: Setting, has_flash_attention: bool) -> Call:
        from benchmarks.peers.llama_cpp import Decoder

        return partial(Decoder(path, model.WORDS, length, setting.threads, has_flash_attention).run, parts)

    peers: dict[str, Contestant] = {
        "llama.cpp": partial(theirs, has_flash_attention=False),
        "llama.cpp, flash attention": partial(theirs, has_flash_attention=True),
    }
    return Contest(ours, [Target(factor, peers, TOLERANCE)], repeats=length)


DESCRIPTION = (
    "`examples/llama.py` on a model with the sizes of SmolLM2-135M and random weights, which llama.cpp "
    "quantizes. The time is for one token, of a prompt of 512 or of 128 fed one at a time."
)
ROWS = [
    timed_row(f"llama/{file_type}/{task}", DESCRIPTION, contest, file_type, task)
    for file_type in FILE_TYPES
    for task in TASKS
]
