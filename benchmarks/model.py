"""GGUF files of whole models, quantized by llama.cpp: SmolLM2-135M, and Llamas with random weights."""

import fcntl
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.data import REAL_MODEL, SAMPLE_TEXT, Array, Random
from benchmarks.peers import ggml_build


class Model(NamedTuple):
    name: str
    words: int
    depth: int
    width: int
    hidden: int
    heads: int
    shared_heads: int
    repository: str | None = None  # on Hugging Face; without one the weights are random


SMALL = Model("random-135M", 49152, 30, 576, 1536, 9, 3)
TRAINED = SMALL._replace(name="SmolLM2-135M", repository=REAL_MODEL)
LLAMA_1B = Model("random-1B", 128256, 16, 2048, 8192, 32, 8)  # the sizes of Llama 3.2 1B


def gguf_file(model: Model, file_type: str) -> Path:
    """Gives the file of a type such as Q4_K_M or F16. The first call makes it."""
    import gguf

    from benchmarks.peers import llama_cpp

    converter, folder = ggml_build.source_folder() / "convert_hf_to_gguf.py", ggml_build.package_folder()
    path = folder / f"{model.name}-{file_type}.gguf"
    with open(f"{path}.lock", "wb") as lock, tempfile.TemporaryDirectory(dir=folder) as drafts:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two checkouts may be preparing the same row
        if path.exists():
            return path
        draft = Path(drafts) / path.name
        if file_type != "F16":
            llama_cpp.quantize(gguf_file(model, "F16"), draft, gguf.LlamaFileType[f"MOSTLY_{file_type}"])
        elif model.repository:
            options = "--outtype", "f16", "--outfile", draft
            subprocess.run([sys.executable, converter, download(model.repository), *options], check=True)
        else:
            write(draft, model)
        return draft.rename(path)


def download(repository: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(repository, allow_patterns=["*.json", "*.safetensors", "merges.txt"]))


def text_tokens(model: Model, count: int) -> Array:
    """Gives the first tokens of a sample text, by a trained model's own tokenizer."""
    from tokenizers import Tokenizer

    assert model.repository
    tokenizer = Tokenizer.from_file(str(download(model.repository) / "tokenizer.json"))
    return np.array(tokenizer.encode(SAMPLE_TEXT.read_text("utf-8")).ids[:count], np.int32)


def write(path: Path, model: Model) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(model.words)
    writer.add_context_length(8192)
    writer.add_block_count(model.depth)
    writer.add_embedding_length(model.width)
    writer.add_feed_forward_length(model.hidden)
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.shared_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    for name, tensor in _tensors(model):
        writer.add_tensor(f"{name}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(model: Model) -> Iterator[tuple[str, Array]]:
    """Draws weights that keep the size of their input, so that a fault in any layer shows in the logits."""
    random, shared = Random(), model.width // model.heads * model.shared_heads
    shapes = {
        **dict.fromkeys(("attn_q", "attn_output"), (model.width, model.width)),
        **dict.fromkeys(("attn_k", "attn_v"), (shared, model.width)),
        **dict.fromkeys(("ffn_gate", "ffn_up"), (model.hidden, model.width)),
        "ffn_down": (model.width, model.hidden),
    }
    yield "token_embd", random.normal(model.words, model.width, dtype=np.float16)
    yield "output_norm", random.uniform(0.5, 1, model.width)
    for layer in range(model.depth):
        for name in ("attn_norm", "ffn_norm"):
            yield f"blk.{layer}.{name}", random.uniform(0.5, 1, model.width)
        for name, (n, k) in shapes.items():
            yield f"blk.{layer}.{name}", random.normal(n, k, dtype=np.float16, deviation=k**-0.5)
