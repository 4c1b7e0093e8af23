"""Continues a text with a Llama model from a GGUF file, without torch. The decoder is llama.py and llama.q.

It needs the packages gguf and tokenizers, and reads files whose vocabulary is a byte-level BPE.
"""

import argparse
import sys
import time

from gguf import TokenType
from llama import File, Llama
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import qcc


def read_tokenizer(file: File) -> Tokenizer:
    """It splits words as GPT-2 and SmolLM do. Other models' own rules may split a few differently."""
    if (kind := file.setting("tokenizer.ggml.model")) != "gpt2":
        raise ValueError(f"its tokenizer is of the kind {kind}, not a byte-level BPE")
    words, kinds = file.setting("tokenizer.ggml.tokens"), file.setting("tokenizer.ggml.token_type")
    merges = [tuple(pair.split(" ")) for pair in file.setting("tokenizer.ggml.merges", [])]
    tokenizer = Tokenizer(models.BPE({word: number for number, word in enumerate(words)}, merges))
    splits = [pre_tokenizers.ByteLevel(add_prefix_space=False)]
    if file.setting("tokenizer.ggml.pre", "") == "smollm":
        splits.insert(0, pre_tokenizers.Digits(individual_digits=True))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(splits), decoders.ByteLevel()
    tokenizer.add_special_tokens([w for w, k in zip(words, kinds, strict=True) if k == TokenType.CONTROL])
    return tokenizer


def generate(file: File, text: str, count: int, threads: int | None) -> None:
    tokenizer, end = read_tokenizer(file), file.setting("tokenizer.ggml.eos_token_id", -1)
    prompt = tokenizer.encode(text).ids
    if file.setting("tokenizer.ggml.add_bos_token", False):
        prompt.insert(0, file.setting("tokenizer.ggml.bos_token_id"))
    if not prompt:
        raise ValueError("the text has no tokens")
    model = Llama(file, len(prompt) + count, threads=threads)
    model.likeliest(model.feed(prompt[:1]))  # loads the kernels, which is not to be timed
    model.length = 0

    start = time.perf_counter()
    logits = model.feed(prompt)
    middle, stream = time.perf_counter(), decoders.DecodeStream(skip_special_tokens=True)
    print(text, end="", flush=True)
    while model.length < model.context and (token := model.likeliest(logits)) != end:
        print(stream.step(tokenizer, token) or "", end="", flush=True)
        logits = model.feed([token])
    made, stop = model.length - len(prompt), time.perf_counter()
    print(flush=True)
    print(f"read {len(prompt)} tokens, at {len(prompt) / (middle - start):,.0f} a second", file=sys.stderr)
    print(f"made {made} tokens, at {made / (stop - middle):,.0f} a second", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="a GGUF file, such as a Q8_0, Q4_0 or Q4_K_M one")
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
