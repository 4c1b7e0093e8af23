"""Tiny Llamas with random weights, as a GGUF file and as a folder for transformers."""

import functools

import gguf
import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.std.weights import gguf_weights

END = "<|end|>"
WORDS = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġt", "he", "Ġthe", END]
MERGES = [("Ġ", "t"), ("h", "e"), ("Ġt", "he")]
DEPTH, WIDTH, HIDDEN, HEADS, SHARED_HEADS, HEAD_WIDTH, BASE, EPS = 2, 256, 96, 4, 2, 32, 500.0, 1e-5
# Rows, columns and type. Between them they have each type of a Q8_0, a Q4_0 and a Q4_K_M file.
LAYER = {
    "attn_q": (HEADS * HEAD_WIDTH, WIDTH, "Q5_0"),
    "attn_k": (SHARED_HEADS * HEAD_WIDTH, WIDTH, "Q5_0"),
    "attn_v": (SHARED_HEADS * HEAD_WIDTH, WIDTH, "Q6_K"),
    "attn_output": (WIDTH, HEADS * HEAD_WIDTH, "Q8_0"),
    "ffn_gate": (HIDDEN, WIDTH, "Q4_K"),
    "ffn_up": (HIDDEN, WIDTH, "Q4_K"),
    "ffn_down": (WIDTH, HIDDEN, "Q4_0"),
}
SETTINGS = {
    "llama.context_length": 2048,
    "llama.block_count": DEPTH,
    "llama.embedding_length": WIDTH,
    "llama.feed_forward_length": HIDDEN,
    "llama.attention.head_count": HEADS,
    "llama.attention.head_count_kv": SHARED_HEADS,
    "llama.attention.key_length": HEAD_WIDTH,
    "llama.attention.value_length": HEAD_WIDTH,
    "llama.attention.layer_norm_rms_epsilon": EPS,
    "llama.rope.freq_base": BASE,
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "smollm",
    "tokenizer.ggml.tokens": WORDS,
    "tokenizer.ggml.token_type": [
        gguf.TokenType.CONTROL if w == END else gguf.TokenType.NORMAL for w in WORDS
    ],
    "tokenizer.ggml.merges": [" ".join(pair) for pair in MERGES],
    "tokenizer.ggml.eos_token_id": WORDS.index(END),
}


def write_gguf(path, architecture="llama", settings=None, options=None, **changes):
    """`settings` and `changes` replace settings and tensors, or with `None` leave them out.

    `options` are those of `GGUFWriter`.
    """
    writer = gguf.GGUFWriter(path, architecture, **options or {})
    for key, value in (SETTINGS | (settings or {})).items():
        if type(value) is int:
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, entry in (_tensors() | changes).items():
        if entry:
            whole = name if name.endswith((".bias", ".scale")) else f"{name}.weight"
            writer.add_tensor(whole, entry[0], raw_dtype=gguf.GGMLQuantizationType[entry[1]])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def q8_0(weights):
    return gguf.quantize(np.float32(weights), gguf.GGMLQuantizationType.Q8_0), "Q8_0"


@functools.cache
def _tensors():
    random = np.random.default_rng(0)

    def matrix(rows, columns, kind, deviation):
        if kind.endswith("_K"):  # gguf has no encoder for these
            return gguf_weights(kind, random, rows, columns)[0]["w"].reshape(rows, -1), kind
        weights = random.normal(0, deviation, (rows, columns)).astype(np.float32)
        return gguf.quantize(weights, gguf.GGMLQuantizationType[kind]), kind

    def norm(size):
        return random.uniform(size / 2, size, WIDTH).astype(np.float32), "F32"

    tensors = {"token_embd": matrix(len(WORDS), WIDTH, "Q8_0", 0.2), "output_norm": norm(0.5)}
    tensors["rope_freqs"] = random.uniform(1, 4, HEAD_WIDTH // 2).astype(np.float32), "F32"
    for layer in range(DEPTH):
        # Random blocks hold large weights, so the norms before them are small.
        tensors |= {f"blk.{layer}.{name}": norm(0.015) for name in ("attn_norm", "ffn_norm")}
        for name, (rows, columns, kind) in LAYER.items():
            tensors[f"blk.{layer}.{name}"] = matrix(rows, columns, kind, 8 if columns == WIDTH else 0.1)
    return tensors


def write_folder(folder, kind="Llama", tokenizer=None, **settings):
    """In several shards of bfloat16, with a tokenizer. `kind` starts the names of transformers' classes."""
    import torch
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "num_attention_heads": 2}
    usual = {"vocab_size": len(WORDS), "initializer_range": 0.15, "tie_word_embeddings": True, **sizes}
    config = getattr(transformers, f"{kind}Config")(**usual | {"num_key_value_heads": 2} | settings)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for vector in (each for each in model.parameters() if each.ndim == 1):
        vector.data += torch.randn_like(vector) / 4  # or biases would be zeros, and norms ones
    model.bfloat16().save_pretrained(folder, max_shard_size="40KB")
    (tokenizer or byte_level()).save_pretrained(folder)
    return folder


def byte_level(splitter=None, words=WORDS, merges=MERGES):
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE({word: number for number, word in enumerate(words)}, merges))
    tokenizer.pre_tokenizer = splitter or pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=END)
