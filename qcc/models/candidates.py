"""The models that `qcc eval` measures, each with its size in bytes."""

from __future__ import annotations

import copy
import sys
from collections.abc import Mapping
from pathlib import Path

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, PreTrainedModel

import qcc
from qcc.models.checkpoint import Checkpoint
from qcc.models.errors import reading
from qcc.models.files import size_on_disk
from qcc.torch import Format, plan, quantize_
from qcc.transformers import load


def float_model(checkpoint: Checkpoint) -> PreTrainedModel:
    """Loads it as float32."""
    model = checkpoint.new_skeleton()
    causal: object = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(model.config), None)
    if type(model) is not causal:
        raise qcc.ArgumentError(f"a {type(model).__name__} does not continue a text, so it has no perplexity")
    tensors = model.state_dict(keep_vars=True)
    for name in checkpoint.names:
        empty = tensors[name]
        tensor = checkpoint.read(name).to(empty.dtype)
        is_parameter = isinstance(empty, torch.nn.Parameter)
        full = torch.nn.Parameter(tensor, False) if is_parameter else tensor
        torch.utils.swap_tensors(empty, full)  # type: ignore[no-untyped-call]
    return model


def quantized_model(
    checkpoint: Checkpoint,
    model: PreTrainedModel,
    format: Format,
    overrides: Mapping[str, Format | None],
    calibration: torch.Tensor | None,
) -> tuple[PreTrainedModel, int]:
    """Quantizes a twin of the float `model`, which shares what stays in floats."""
    report = plan(checkpoint.skeleton, format, overrides=overrides)
    is_of_use = any(choice.statistic for choice in report.taken)
    batches = torch.split(calibration, 1) if calibration is not None and is_of_use else None
    twin = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    quantize_(
        twin,
        format,
        overrides=overrides,
        calibration=batches,
        keep_encoded=False,
        progress=sys.stderr.isatty(),
    )
    return twin, report.nbytes


def saved_model(path: Path, like: PreTrainedModel) -> tuple[PreTrainedModel, int]:
    """Loads a quantized folder or a GGUF file."""
    with reading(path):
        model = load(path, dtype=torch.float32)
    if len({each.config.get_text_config(decoder=True).vocab_size for each in (model, like)}) > 1:
        raise qcc.ArgumentError(f"{path} has another vocabulary than the float model")
    return model, size_on_disk(path)
