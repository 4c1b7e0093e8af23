"""Tiny random models of transformers' architectures, with inputs for them."""

import torch
import transformers

_DECODER = {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
_DENSE = _DECODER | {"intermediate_size": 128}
_GROUPED = _DENSE | {"num_key_value_heads": 1}
_WHISPER = {"vocab_size": 512, "d_model": 64, "num_mel_bins": 4, "max_source_positions": 8, "pad_token_id": 0}
_WHISPER |= {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 256}.items()
}
_CAUSAL, _PLAIN = transformers.AutoModelForCausalLM, transformers.AutoModel
ARCHITECTURES = {
    "gpt2": (_CAUSAL, _DECODER | {"n_positions": 32, "bos_token_id": 0, "eos_token_id": 0}),
    "llama": (_CAUSAL, _GROUPED | {"tie_word_embeddings": True}),
    "gemma": (_CAUSAL, _GROUPED | {"head_dim": 32}),
    "falcon": (_CAUSAL, _DECODER),
    "mamba": (_CAUSAL, {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 1, "state_size": 4}),
    "mixtral": (_CAUSAL, _GROUPED | {"num_local_experts": 4}),
    "qwen3_moe": (
        _CAUSAL,
        _GROUPED | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    ),
    "gpt_oss": (_CAUSAL, _GROUPED | {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 32}),
    "llama4_text": (_CAUSAL, _GROUPED | {"num_local_experts": 2, "head_dim": 32}),
    "whisper": (transformers.AutoModelForSpeechSeq2Seq, _WHISPER),
    "bert": (_PLAIN, _DENSE),
    "vit": (_PLAIN, _DENSE | {"image_size": 8, "patch_size": 4, "num_channels": 2}),
}
IDS = torch.arange(24).reshape(2, 12) * 37 % 96


def tiny(name, seed=0, **changes):
    torch.manual_seed(seed)
    auto, sizes = ARCHITECTURES[name]
    return auto.from_config(transformers.AutoConfig.for_model(name, **sizes), **changes).eval()


def run(model):
    """Gives the model's first result on fixed inputs."""
    inputs = {
        "whisper": {"input_features": torch.arange(128.0).reshape(2, 4, 16).sin(), "decoder_input_ids": IDS},
        "vit": {"pixel_values": torch.arange(256.0).reshape(2, 2, 8, 8).sin()},
    }
    return model(**inputs.get(model.config.model_type, {"input_ids": IDS}))[0]


def error(ours, exact):
    assert (ours.shape, ours.dtype) == (exact.shape, exact.dtype)
    return float((ours.double() - exact.double()).detach().norm() / exact.double().detach().norm())
