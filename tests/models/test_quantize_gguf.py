"""`qcc quantize`, into a GGUF file, which llama.cpp must run as transformers runs the source."""

import os
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from tokenizers import Regex, normalizers, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaTokenizer

from qcc.models.gguf.vocabulary import SPLITTERS
from tests import tools
from tests.models import tiny
from tests.models.conftest import EXAMPLES

PROMPT = "the theme of 2027's\n\n  HeHe thé, 12345 <|end|>and then the rest of the line"
GROUPED = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
QWEN_EXPERTS = {
    "num_experts": 3,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
}


def rope(**settings):
    return {"rope_parameters": {"rope_theta": 100.0, **settings}}


def run_llama_cpp(path):
    """Gives the prompt's tokens, and the logits after the last."""
    tools.need("llama-debug")
    options = (
        "-p",
        PROMPT,
        "-t",
        "1",
        "-c",
        "256",
        "--no-warmup",
        "--save-logits",
        "--logits-output-dir",
        "saved",
    )
    done = subprocess.run(["llama-debug", "-m", path, *options], capture_output=True, errors="replace")
    assert done.returncode == 0, done.stderr[-2000:]
    return np.fromfile("saved/llamacpp-a-tokens.bin", np.int32).tolist(), np.fromfile(
        "saved/llamacpp-a.bin", "f"
    )


def setting(path, key):
    return gguf.GGUFReader(path).fields[key].contents()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Llama", {"attention_bias": True, "mlp_bias": True, **rope(rope_type="linear", factor=2.0)}),
        ("Llama", {"head_dim": 32, **rope(rope_type="llama3", factor=8.0, **LLAMA3)}),
        ("Mistral", {"tie_word_embeddings": False, "vocab_size": 300, "intermediate_size": 80}),
        ("Mixtral", {"num_local_experts": 3, "num_experts_per_tok": 2}),
        ("Qwen2", rope(**YARN)),
        ("Qwen3", {"head_dim": 32, "num_hidden_layers": 2}),
        ("Qwen3Moe", QWEN_EXPERTS),
    ],
)
def test_llama_cpp_gives_the_logits_of_transformers(command, tmp_path, kind, settings):
    source = tiny.write_folder(tmp_path / "source", kind, **GROUPED | settings)
    assert command("quantize", source, "q8_0", "-o", "a.gguf").status == 0
    tokens, logits = run_llama_cpp("a.gguf")
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    expected = model(torch.tensor([tokens])).logits[0, -1].detach().numpy()
    assert np.linalg.norm(logits - expected) < 0.04 * np.linalg.norm(expected)


def trained(tokenizer):
    """Its merges cross the places where the ways of splitting differ."""
    return tokenizer.train_new_from_iterator([PROMPT.replace(tiny.END, "")] * 2, 330, show_progress=False)


def byte_level(patterns):
    steps = [
        pre_tokenizers.Digits(True) if each == "Digits" else pre_tokenizers.Split(Regex(each), "isolated")
        for each in patterns
        if each != "ByteLevel"
    ]
    letters = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex="ByteLevel" in patterns)
    tokenizer = trained(tiny.byte_level(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)))
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, letters])
    return tokenizer


def sentencepiece():
    """The order of its merges is not that of its tokens."""
    merges = [
        ("h", "e"),
        ("▁", "t"),
        ("e", "m"),
        ("▁t", "he"),
        ("t", "h"),
        ("t", "he"),
        ("th", "e"),
        ("▁", "the"),
    ]
    words = ["<unk>", "<s>", tiny.END, *(f"<0x{byte:02X}>" for byte in range(256)), *"▁them"]
    words += sorted({"".join(pair) for pair in merges})
    vocab = {word: number for number, word in enumerate(words)}
    return LlamaTokenizer(vocab, merges, eos_token=tiny.END, add_bos_token=True, legacy=True)


@pytest.mark.parametrize("patterns", [*SPLITTERS, None], ids=[*SPLITTERS.values(), "sentencepiece"])
def test_llama_cpp_gives_the_tokens_of_transformers(command, tmp_path, patterns):
    tokenizer = byte_level(patterns) if patterns else sentencepiece()
    tokenizer.chat_template = {"default": "{{ messages }}", "tool_use": "{{ tools }}"}
    source = tiny.write_folder(tmp_path / "source", tokenizer=tokenizer, vocab_size=340)
    assert command("quantize", source, "q8_0", "-o", "a.gguf").status == 0
    assert setting("a.gguf", "tokenizer.chat_template") == "{{ messages }}"
    assert setting("a.gguf", "tokenizer.chat_template.tool_use") == "{{ tools }}"
    assert setting("a.gguf", "tokenizer.ggml.eos_token_id") == tokenizer.eos_token_id
    tools.need("llama-tokenize")
    done = subprocess.run(
        ["llama-tokenize", "-m", "a.gguf", "-p", PROMPT, "--ids"], capture_output=True, check=True
    )
    assert done.stdout.decode().strip() == str(tokenizer.encode(PROMPT))


def test_rows_that_no_block_fits_get_another_type_and_a_window_limits_the_context(command, tmp_path):
    source = tiny.write_folder(tmp_path / "source", "Mistral", intermediate_size=80, sliding_window=48)
    assert command("quantize", source, "q6_k", "-o", "a.gguf", "--layer", "q_proj=q4_0").status == 0
    types = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader("a.gguf").tensors}
    assert [types[f"blk.0.{name}.weight"] for name in ("attn_q", "ffn_up", "ffn_down")] == [
        "Q4_0",
        "Q8_0",
        "F16",
    ]
    assert "output.weight" not in types and setting("a.gguf", "llama.context_length") == 48


def test_a_users_encoder_may_write_one_of_ggufs_types(command, model_folder):
    Path("mine.q").write_text(
        "use std\n"
        "op half_encode<X>(x: X[N, K]) -> (w: u8[N, K // 32, 18]) {\n"
        "h[n, k] = x[n, k] / 2.0\n w = q4_0_encode(h) }\n"
        "op half_decode = q4_0_decode\nop half_linear = q4_0_linear\n"
    )
    assert command("quantize", model_folder, "mine.q", "-o", "a.gguf").status == 0
    [found] = (each for each in gguf.GGUFReader("a.gguf").tensors if each.name == "blk.0.ffn_up.weight")
    expected = (
        AutoModelForCausalLM.from_pretrained(model_folder).model.layers[0].mlp.up_proj.weight.detach() / 2
    )
    assert found.tensor_type.name == "Q4_0"
    np.testing.assert_allclose(gguf.dequantize(found.data, found.tensor_type), expected.float(), atol=0.04)


def lower_case():
    tokenizer = tiny.byte_level()
    tokenizer.backend_tokenizer.normalizer = normalizers.Lowercase()
    return tokenizer


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("GPT2", {}, "a GPT2LMHeadModel cannot be written as GGUF"),
        ("Llama", {"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ("Llama", rope(rope_type="dynamic", factor=2.0), "rope_type is 'dynamic'"),
        ("Qwen2", GROUPED | rope(beta_fast=16.0, **YARN), "beta_fast is 16"),
        ("Qwen3Moe", QWEN_EXPERTS | {"norm_topk_prob": False}, "norm_topk_prob is False"),
        ("Llama", {"max_position_embeddings": 1 << 32}, "cannot write the model's settings as GGUF"),
        ("Llama", {"vocab_size": 200}, "more tokens than the model's 200"),
        ("Llama", {"tokenizer": lower_case()}, "the normalizer Lowercase"),
        ("Llama", {"tokenizer": tiny.byte_level(pre_tokenizers.ByteLevel())}, "a way of splitting words"),
    ],
)
def test_what_llama_cpp_would_run_wrongly_is_refused(command, tmp_path, kind, settings, message):
    source = tiny.write_folder(tmp_path / "source", kind, **settings)
    status, _, err = command("quantize", source, "q8_0", "-o", "a.gguf")
    assert status == 1 and message in err and os.listdir() == ["source"]


def test_a_missing_tokenizer_and_a_format_of_other_bytes_are_refused(command, source):
    for format in ("nf4", EXAMPLES / "formats" / "three_bit.q"):
        assert "are those of no GGUF type" in command("quantize", source, format, "-o", "a.gguf").err
    for path in source.glob("tokenizer*"):
        path.unlink()
    status, _, err = command("quantize", source, "q8_0", "-o", "a.gguf")
    assert status == 1 and "tokenizer" in err and os.listdir() == ["source"]
