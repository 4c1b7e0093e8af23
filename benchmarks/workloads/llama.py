"""The decoder in examples/llama.py, beside llama.cpp on the same file."""

import runpy
from functools import partial

import numpy as np

from benchmarks.contest import Contest, Contestant, Target, timed_row
from benchmarks.data import EXAMPLES, Array, Random
from benchmarks.model import LLAMA_1B, SMALL, TRAINED, Model, gguf_file, text_tokens
from benchmarks.rows import Setting
from benchmarks.timing import Call

FILE_TYPES = ("Q8_0", "Q4_0", "Q4_K_M")
TASKS = {"prompt": (512, 1), "generation": (128, 128)}  # tokens and calls
FACTORS, RANDOM_SMALL_FACTORS = {"prompt": 2, "generation": 1.4}, {"prompt": 1.2, "generation": 1.05}
TOLERANCE = 5e-2  # the two round their activations differently, in every layer


def contest(file_type: str, task: str, model: Model = SMALL) -> Contest:
    (length, calls), path = TASKS[task], gguf_file(model, file_type)
    factor = (RANDOM_SMALL_FACTORS if model == SMALL else FACTORS)[task]
    parts = np.split(
        text_tokens(model, length) if model.repository else Random().integers(0, model.words, length), calls
    )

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

        return partial(Decoder(path, model.words, length, setting.threads, has_flash_attention).run, parts)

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
MODELS_DESCRIPTION = "`llama` on SmolLM2-135M's trained weights, and on random ones of Llama 3.2 1B's sizes."
ROWS += [
    timed_row(f"models/{model.name}/{file_type}/{task}", MODELS_DESCRIPTION, contest, file_type, task, model)
    for model in (TRAINED, LLAMA_1B)
    for file_type in FILE_TYPES
    for task in TASKS
]
