"""Layers of a real model, each with the importance of its columns."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import REAL_MODEL, SAMPLE_TEXT, Array
from benchmarks.peers import ggml_build

ROWS, TOKENS = 192, 512


def down_projections() -> tuple[Array, Array]:
    """Gives each one's first rows, as [layer, N, K], and its inputs' mean squares, as [layer, K].

    Its other layers' rows are too short for blocks of 256.
    """
    path = ggml_build.package_folder().with_name(f"{REAL_MODEL.rpartition('/')[2]}-down-projections.npz")
    if not path.exists():
        _record(path)
    with np.load(path) as stored:
        return stored["weights"], stored["importance"]


def _record(path: Path) -> None:
    import torch
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(REAL_MODEL, dtype=torch.float32).requires_grad_(False)
    tokens = AutoTokenizer.from_pretrained(REAL_MODEL).encode(SAMPLE_TEXT.read_text("utf-8"))
    layers = [layer.mlp.down_proj for layer in model.layers]
    importance = np.zeros((len(layers), layers[0].in_features), np.float32)

    def observe(number: int, _: Any, inputs: Any) -> None:
        importance[number] = inputs[0][0].square().mean(0).numpy()

    for number, layer in enumerate(layers):
        layer.register_forward_pre_hook(partial(observe, number))
    model(torch.tensor([tokens[:TOKENS]]))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft.npz")
    np.savez(draft, weights=[layer.weight[:ROWS].numpy() for layer in layers], importance=importance)
    draft.replace(path)
