"""GGUF files of a Llama with the sizes of SmolLM2-135M and random weights, quantized by llama.cpp."""

import fcntl
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.data import Array, Random
from benchmarks.peers import ggml_build

WORDS, DEPTH, WIDTH, HIDDEN, HEADS, SHARED_HEADS = 49152, 30, 576, 1536, 9, 3


def quantized_file(file_type: str) -> Path:
    """`file_type` is such as Q4_K_M. The first call makes the file."""
    path = ggml_build.package_folder() / f"random-{DEPTH}x{WIDTH}-{file_type}.gguf"
    with open(__file__, "rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two checkouts may be preparing the same row
        if not path.exists():
            _make(path, file_type)
    return path


def _make(path: Path, file_type: str) -> None:
    import gguf

    from benchmarks.peers import llama_cpp

    ggml_build.source_folder()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        source, result = Path(folder) / "f16.gguf", Path(folder) / path.name
        write(source)
        llama_cpp.quantize(source, result, gguf.LlamaFileType[f"MOSTLY_{file_type}"])
        result.rename(path)


def write(path: Path, words: int = WORDS, depth: int = DEPTH) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(words)
    writer.add_context_length(8192)
    writer.add_block_count(depth)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(SHARED_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    for name, tensor in _tensors(words, depth):
        writer.add_tensor(f"{name}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(words: int, depth: int) -> Iterator[tuple[str, Array]]:
    """Each product keeps the size of its input, so that a fault in any layer shows in the logits."""
    random, shared = Random(), WIDTH // HEADS * SHARED_HEADS
    shapes = {
        **dict.fromkeys(("attn_q", "attn_output"), (WIDTH, WIDTH)),
        **dict.fromkeys(("attn_k", "attn_v"), (shared, WIDTH)),
        **dict.fromkeys(("ffn_gate", "ffn_up"), (HIDDEN, WIDTH)),
        "ffn_down": (WIDTH, HIDDEN),
    }
    yield "token_embd", random.normal(words, WIDTH, dtype=np.float16)
    yield "output_norm", random.uniform(0.5, 1, WIDTH)
    for layer in range(depth):
        for name in ("attn_norm", "ffn_norm"):
            yield f"blk.{layer}.{name}", random.uniform(0.5, 1, WIDTH)
        for name, (n, k) in shapes.items():
            yield f"blk.{layer}.{name}", random.normal(n, k, dtype=np.float16, deviation=k**-0.5)
