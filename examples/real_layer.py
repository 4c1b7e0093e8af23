"""Runs the start of a real language model in int8: RMSNorm, quantization and the Q, K and V projections.

It needs the extra `examples`, and takes a Llama, Mistral or Qwen model with float weights.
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
# Others have the same tensors but other arithmetic: Gemma adds 1 to the norm's weights, for one.
MODEL_TYPES = ("llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "smollm3")


def read_model(model: str, text: str) -> tuple[Any, Any, float, Any, Any]:
    """Gives the text's embeddings, the norm's weights and epsilon, and the projections' matrix and bias."""
    wanted = ["config.json", "tokenizer.json", "*.safetensors"]
    folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=wanted))
    config = json.loads((folder / "config.json").read_text("utf-8"))
    if (kind := config.get("model_type", "llama")) not in MODEL_TYPES:
        raise ValueError(f"its model_type is {kind}, not one of {', '.join(MODEL_TYPES)}")
    if config.get("quantization_config"):
        raise ValueError("it has a quantization_config, so its weights are quantized already")
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    shards = [safe_open(path, "numpy") for path in sorted(folder.glob("*.safetensors"))]
    places = {name: shard for shard in shards for name in set(shard.keys())}

    def tensor(name: str) -> Any:
        if name not in places:
            raise ValueError(f"it has no {name}")
        return places[name].get_tensor(name)

    names = [f"{LAYER}.self_attn.{part}_proj" for part in "qkv"]
    weights = np.concatenate([tensor(f"{name}.weight") for name in names])
    bias = np.zeros(len(weights), np.float32)
    if any(f"{name}.bias" in places for name in names):
        bias[:] = np.concatenate([tensor(f"{name}.bias") for name in names])
    x, gamma = tensor("model.embed_tokens.weight")[tokens], tensor(f"{LAYER}.input_layernorm.weight")
    return x, gamma, config["rms_norm_eps"], weights, bias


def run_layer(x: Any, gamma: Any, eps: float, weights: Any, bias: Any) -> bool:
    ops = qcc.load(Path(__file__).with_name("projection.q"))
    w, w_scale = ops.quantize_weights(weights)
    layer = ops.project.bind(gamma=gamma, eps=eps, w=w, w_scale=w_scale, bias=bias)
    y = layer(x)
    expected = ops.project.interpret(x, gamma, eps, *ops.quantize_weights.interpret(weights), bias)
    matches = bool(y.tobytes() == expected.tobytes())

    wide_x, wide_gamma, wide_weights = (array.astype(np.float32) for array in (x, gamma, weights))

    def with_numpy() -> Any:
        rms = np.sqrt(np.mean(wide_x * wide_x, axis=-1, keepdims=True) + np.float32(eps))
        return (wide_x / rms * wide_gamma) @ wide_weights.T + bias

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
        x, *layer = read_model(arguments.model, arguments.text)
    except Exception as error:  # tokenizers raises nothing narrower
        sys.exit(f"cannot read the model {arguments.model}: {error}")
    if not len(x):
        parser.error("the text has no tokens")
    print(f"model        {arguments.model}, {LAYER}")
    try:
        return 0 if run_layer(x, *layer) else 1
    except qcc.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    sys.exit(main())
