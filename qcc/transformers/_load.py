"""Loading a model that another tool quantized."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, Literal, cast

import torch
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel
from transformers.utils.hub import cached_file

from qcc.ir.errors import ArgumentError
from qcc.transformers._checkpoints import matrix_taker
from qcc.transformers._config import METHOD
from qcc.transformers._gguf import read_weights
from qcc.transformers._gguf_file import GgufFile, config_of
from qcc.transformers._quantizer import ForeignConfig
from qcc.transformers.rules import model_class

# Where AutoGPTQ and AutoAWQ kept their settings before config.json had a place for them.
_SETTINGS_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}
_HUB_OPTIONS = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
)


def load(
    source: str | os.PathLike[str],
    *,
    gguf_file: str | None = None,
    activations: Literal["int8", "float"] = "int8",
    **options: Any,
) -> PreTrainedModel:
    """Loads a quantized model from a folder, a name on the hub or a GGUF file, to run on qcc's kernels.

    `gguf_file` names a file in the folder or on the hub. With `activations="float"`, no layer of another
    tool's rounds its input to int8. The other options are those of `from_pretrained`.
    """
    if activations not in ("int8", "float"):
        raise ArgumentError(f"activations must be 'int8' or 'float', not {activations!r}")
    if "quantization_config" in options:
        raise ArgumentError("load takes no quantization_config, since the checkpoint has its own")
    source, int8 = os.path.expanduser(source), activations == "int8"
    hub = {name: options[name] for name in _HUB_OPTIONS if name in options}
    if gguf_file is not None:
        return _load_gguf(str(cached_file(source, gguf_file, **hub)), int8, options)
    if os.path.isfile(source):
        return _load_gguf(source, int8, options)
    if source.lower().endswith(".gguf") and not os.path.isdir(source):
        raise FileNotFoundError(
            f"there is no file {source}; for one on the hub, use load(name, gguf_file=...)"
        )

    config = AutoConfig.from_pretrained(source, trust_remote_code=False, **hub)
    settings = _settings(source, config, hub)
    if settings.get("quant_method") != METHOD:
        for part in (config, config.get_text_config(decoder=True)):
            vars(part).pop("quantization_config", None)
        options["quantization_config"] = ForeignConfig(take_weights=matrix_taker(settings, int8))
    return _whole_model(source, config, options)


def _settings(source: str, config: PreTrainedConfig, hub: dict[str, Any]) -> dict[str, Any]:
    for part in (config, config.get_text_config(decoder=True)):
        if settings := getattr(part, "quantization_config", None):
            is_bitsandbytes = settings.get("load_in_4bit") or settings.get("load_in_8bit")
            return {"quant_method": "bitsandbytes" if is_bitsandbytes else None, **settings}
    for name, method in _SETTINGS_FILES.items():
        if path := cached_file(source, name, _raise_exceptions_for_missing_entries=False, **hub):
            return {"quant_method": method, **json.loads(Path(path).read_bytes())}
    raise ArgumentError(
        f"{source} is not quantized; use from_pretrained with quantization_config=QccConfig(format)"
    )


def _load_gguf(path: str, int8: bool, options: dict[str, Any]) -> PreTrainedModel:
    file = GgufFile(path)
    config = config_of(file)
    dtype = options.pop("dtype", "auto")
    dtype = torch.float32 if dtype in ("auto", None) else dtype
    with torch.device("meta"):
        skeleton = model_class(config)._from_config(config, dtype=dtype)
    floats, weights = read_weights(file, skeleton, int8)
    options |= {"state_dict": floats, "dtype": dtype, "quantization_config": ForeignConfig(weights=weights)}
    model = _whole_model(None, config, options)
    model.name_or_path = model.config.name_or_path = path
    return model


def _whole_model(source: str | None, config: PreTrainedConfig, options: dict[str, Any]) -> PreTrainedModel:
    """Refuses what `from_pretrained` only warns of: random layers, and tensors that go unused."""
    overridden = options.keys() & vars(config).keys() - {"dtype", "quantization_config"}
    config.update({name: options.pop(name) for name in overridden})
    model, found = model_class(config).from_pretrained(
        source, config=config, output_loading_info=True, **options
    )
    if unused := sorted(found["unexpected_keys"]):
        raise ArgumentError(f"the checkpoint has tensors whose use is not implemented, such as {unused[0]}")
    if missing := sorted(found["missing_keys"]):
        raise ArgumentError(f"the checkpoint lacks {missing[0]}")
    return cast(PreTrainedModel, model)
