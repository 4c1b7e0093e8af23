"""A transformers config in llama.cpp's terms. It refuses a setting that llama.cpp would not follow."""

from __future__ import annotations

from typing import Any, NoReturn

import torch
from gguf import MODEL_ARCH, GGUFWriter, RopeScalingType
from transformers import PreTrainedModel

import qcc

ARCHITECTURES = {
    "LlamaForCausalLM": MODEL_ARCH.LLAMA,
    "MistralForCausalLM": MODEL_ARCH.LLAMA,
    "MixtralForCausalLM": MODEL_ARCH.LLAMA,
    "Qwen2ForCausalLM": MODEL_ARCH.QWEN2,
    "Qwen3ForCausalLM": MODEL_ARCH.QWEN3,
    "Qwen3MoeForCausalLM": MODEL_ARCH.QWEN3MOE,
}
# llama.cpp implements only these values, for any architecture and for some.
_FIXED = {"hidden_act": "silu", "is_causal": True, "mlp_only_layers": [], "decoder_sparse_step": 1}
_FIXED_FOR = {
    MODEL_ARCH.QWEN3: {"attention_bias": False},
    MODEL_ARCH.QWEN3MOE: {"attention_bias": False, "norm_topk_prob": True},
}
_FIXED_IN_ROPE = {
    **dict.fromkeys(("attention_factor", "mscale", "mscale_all_dim")),
    **{"partial_rotary_factor": 1, "beta_fast": 32, "beta_slow": 1, "truncate": True},
}


def architecture_of(model: PreTrainedModel) -> MODEL_ARCH:
    name = type(model).__name__
    if name not in ARCHITECTURES:
        raise qcc.ArgumentError(
            f"a {name} cannot be written as GGUF, only {', '.join(ARCHITECTURES)}; write a folder instead"
        )
    return ARCHITECTURES[name]


def add_settings(writer: GGUFWriter, model: PreTrainedModel) -> None:
    config, architecture = model.config, architecture_of(model)
    _check(vars(config), _FIXED | _FIXED_FOR.get(architecture, {}))
    head = _head_width(model)
    if architecture is MODEL_ARCH.QWEN2 and head * config.num_attention_heads != config.hidden_size:
        _refuse("head_dim", head)
    context = _add_rope(writer, model)
    # llama.cpp's attention has no window, which changes nothing until a text outgrows it.
    if "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"]):
        context = min(context, getattr(config, "sliding_window", None) or context)
    writer.add_context_length(context)
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if experts := getattr(config, "num_local_experts", None) or getattr(config, "num_experts", None):
        writer.add_expert_count(experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
    if width := getattr(config, "moe_intermediate_size", None):
        writer.add_expert_feed_forward_length(width)


def rope_factors(model: PreTrainedModel) -> torch.Tensor | None:
    """Gives what Llama 3 divides each of RoPE's frequencies by, which llama.cpp reads from a tensor."""
    rope, head = model.config.rope_parameters, _head_width(model)
    if rope["rope_type"] != "llama3":
        return None
    plain: torch.Tensor = rope["rope_theta"] ** -(torch.arange(0, head, 2, dtype=torch.float64) / head)
    return (plain / model.get_buffer("model.rotary_emb.inv_freq")).float()


def _add_rope(writer: GGUFWriter, model: PreTrainedModel) -> int:
    """Gives the longest text that the positions reach."""
    rope, context = model.config.rope_parameters, int(model.config.max_position_embeddings)
    _check(rope, _FIXED_IN_ROPE)
    writer.add_rope_dimension_count(_head_width(model))
    writer.add_rope_freq_base(rope["rope_theta"])
    kind = rope["rope_type"]
    if kind in ("linear", "yarn"):
        original = rope.get("original_max_position_embeddings", context)
        factor = rope.get("factor") or context / original
        writer.add_rope_scaling_type(RopeScalingType(kind))
        writer.add_rope_scaling_factor(factor)
        if kind == "yarn":
            writer.add_rope_scaling_orig_ctx_len(original)
            return max(context, int(original * factor))
    elif kind != "default" and (kind != "llama3" or architecture_of(model) is not MODEL_ARCH.LLAMA):
        _refuse("rope_type", kind)
    return context


def _head_width(model: PreTrainedModel) -> int:
    config = model.config
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def _check(settings: dict[str, Any], fixed: dict[str, Any]) -> None:
    for name, value in fixed.items():
        if settings.get(name) not in (None, value):
            _refuse(name, settings[name])


def _refuse(name: str, value: object) -> NoReturn:
    raise qcc.ArgumentError(f"the model's {name} is {value!r}, which is not implemented for GGUF")
