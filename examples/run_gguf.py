"""Continues a text with a Llama model from a GGUF file, without torch. The decoder is llama.py and llama.q.

It needs the extra `models`, and reads files whose vocabulary is a byte-level BPE.
"""

import argparse
import codecs
import sys
import time

import numpy as np
from llama import File, Llama
from vocabulary import Vocabulary

import qcc


def generate(file: File, text: str, count: int, threads: int | None) -> None:
    vocabulary = Vocabulary(file)
    prompt = vocabulary.encode(text)
    if not prompt:
        raise ValueError("the text has no tokens")
    wanted = len(prompt) + count
    limit = file.positive("llama.context_length", int, wanted)
    if len(prompt) > limit:
        raise ValueError(f"its llama.context_length is {limit}, but the text has {len(prompt)} tokens")
    model = Llama(file, min(wanted, limit), threads=threads)
    model.likeliest(model.feed(prompt[:1]))  # loads the kernels, which is not to be timed
    model.length = 0

    start = time.perf_counter()
    logits = model.feed(prompt)
    middle = time.perf_counter()
    stream = codecs.getincrementaldecoder("utf-8")("replace")  # a token may end inside a character
    print(text, end="", flush=True)
    while model.length < model.context:
        if not np.isfinite(logits).all():
            raise ValueError(f"its logits after {model.length} tokens are not finite")
        if (token := model.likeliest(logits)) in vocabulary.ends:
            break
        print(stream.decode(vocabulary.shown(token)), end="", flush=True)
        logits = model.feed([token])
    made, stop = model.length - len(prompt), time.perf_counter()
    print(stream.decode(b"", final=True), flush=True)
    if model.length == limit < wanted:
        print(f"stopped at the file's llama.context_length, {limit}", file=sys.stderr)
    print(f"read {len(prompt)} tokens, at {len(prompt) / (middle - start):,.0f} a second", file=sys.stderr)
    print(f"made {made} tokens, at {made / (stop - middle):,.0f} a second", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="a GGUF file, such as a Q8_0, Q4_0 or Q4_K_M one, or its first part")
    parser.add_argument("text", help="what to continue")
    parser.add_argument("--tokens", type=int, default=64, help="the most tokens to make (default: 64)")
    parser.add_argument("--threads", type=int, help="default: all")
    arguments = parser.parse_args()
    if arguments.tokens < 0:
        parser.error("--tokens cannot be negative")
    try:
        generate(File(arguments.file), arguments.text, arguments.tokens, arguments.threads)
    except (OSError, ValueError, MemoryError, qcc.Error) as error:
        sys.exit(f"cannot run {arguments.file}: {error}")


if __name__ == "__main__":
    main()
