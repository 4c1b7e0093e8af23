"""Runs the start of a real language model in int8: RMSNorm, quantization and the Q, K and V projections.

It needs the extra `examples`, and takes any model that is laid out like Llama.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (it gives NumPy the bfloat16 that safetensors asks for)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import safe_open
from timing import compare
from tokenizers import Tokenizer

import qcc

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTENCE = (
    "It is a truth universally acknowledged, that a single man in possession of a good fortune, "
    "must be in want of a wife."
)
LAYER = "model.layers.0"  # the one whose input is the embeddings


def read_model(model: str, text: str) -> tuple[Any, Any, float, Any]:
    """The text's embeddings, the norm's weights and epsilon, and the three projections as one matrix."""
    wanted = ["config.json", "tokenizer.json", "*.safetensors"]
    folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=wanted))
    eps = json.loads((folder / "config.json").read_text("utf-8"))["rms_norm_eps"]
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    shards = [safe_open(path, "numpy") for path in sorted(folder.glob("*.safetensors"))]

    def weight(name: str) -> Any:
        for shard in shards:
            if f"{name}.weight" in set(shard.keys()):
                return shard.get_tensor(f"{name}.weight")
        raise ValueError(f"it has no {name}.weight")

    projections = np.concatenate([weight(f"{LAYER}.self_attn.{part}_proj") for part in "qkv"])
    return weight("model.embed_tokens")[tokens], weight(f"{LAYER}.input_layernorm"), eps, projections


def run_layer(x: Any, gamma: Any, eps: float, weights: Any) -> bool:
    ops = qcc.load(Path(__file__).with_name("projection.q"))
    w, w_scale = ops.quantize_weights(weights)
    layer = ops.project.bind(gamma=gamma, eps=eps, w=w, w_scale=w_scale, bias=None)
    y = layer(x)
    expected = ops.project.interpret(x, gamma, eps, *ops.quantize_weights.interpret(weights))
    matches = bool(y.tobytes() == expected.tobytes())

    wide_x, wide_gamma, wide_weights = (array.astype(np.float32) for array in (x, gamma, weights))

    def with_numpy() -> Any:
        rms = np.sqrt(np.mean(wide_x * wide_x, axis=-1, keepdims=True) + np.float32(eps))
        return (wide_x / rms * wide_gamma) @ wide_weights.T

    error = np.linalg.norm(y - with_numpy()) / np.linalg.norm(with_numpy())
    print(f"shape        {len(x)} tokens of {x.dtype}, {w.shape[1]} to {w.shape[0]} features")
    print(f"interpreter  {'the same bits' if matches else 'DIFFERENT BITS'}, in {y.size:,} values")
    print(f"error        {error:.2%} of the float result (root mean square)")
    print(f"time         {compare(lambda: layer(x), with_numpy)}")
    return matches


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", default=MODEL, help=f"a folder, or a hub's name (default: {MODEL})"
    )
    parser.add_argument("--text", default=SENTENCE)
    arguments = parser.parse_args()
    try:
        x, gamma, eps, weights = read_model(arguments.model, arguments.text)
    except Exception as error:  # tokenizers raises nothing narrower
        sys.exit(f"cannot read the model {arguments.model}: {error}")
    if not len(x):
        parser.error("the text has no tokens")
    print(f"model        {arguments.model}, {LAYER}")
    try:
        return 0 if run_layer(x, gamma, eps, weights) else 1
    except qcc.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    sys.exit(main())
