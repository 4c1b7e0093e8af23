"""`load` on GGUF files, beside transformers' own reader, which decodes them to floats."""

import gguf
import numpy as np
import pytest
import torch
import transformers

import qcc
from qcc.transformers import load
from tests.transformers import tiny

WIDTH, HIDDEN, WORDS, HEAD = 128, 64, 1100, 32
SETTINGS = {
    "context_length": 1024,
    "block_count": 1,
    "embedding_length": WIDTH,
    "feed_forward_length": HIDDEN,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.key_length": HEAD,
    "attention.layer_norm_rms_epsilon": 1e-5,
    "attention.layer_norm_epsilon": 1e-5,
    "rope.dimension_count": HEAD,
    "rope.freq_base": 500.0,
}
TABLE = {"token_embd": (WORDS, WIDTH), "output_norm": (WIDTH,), "0.attn_norm": (WIDTH,)}
ATTENTION = {
    "0.attn_q": (WIDTH, WIDTH),
    "0.attn_k": (64, WIDTH),
    "0.attn_v": (64, WIDTH),
    "0.attn_output": (WIDTH, WIDTH),
}
MLP = {"0.ffn_gate": (HIDDEN, WIDTH), "0.ffn_up": (HIDDEN, WIDTH), "0.ffn_down": (WIDTH, HIDDEN)}
LLAMA = TABLE | ATTENTION | MLP | {"0.ffn_norm": (WIDTH,)}
FUSED = {
    **{name: (WIDTH,) for name in ("output_norm", "0.attn_norm", "0.ffn_norm")},
    **{"0.attn_qkv": (3 * WIDTH, WIDTH), "0.attn_output": (WIDTH, WIDTH)},
    **{"0.ffn_up": (4 * WIDTH, WIDTH), "0.ffn_down": (WIDTH, 4 * WIDTH)},
}
FUSED |= {f"{name}.bias": shape[:1] for name, shape in FUSED.items()} | TABLE
ARCHITECTURES = {
    "llama": (LLAMA | {"output": (WORDS, WIDTH)}, {}),  # the rows of q and k are reordered
    "gpt2": (FUSED | {"position_embd": (1024, WIDTH)}, {}),  # transposed, and tied
    "qwen3moe": (
        {**TABLE, **ATTENTION, "0.ffn_norm": (WIDTH,), "0.attn_q_norm": (HEAD,), "0.attn_k_norm": (HEAD,)}
        | {"0.ffn_gate_inp": (2, WIDTH), "0.ffn_down_exps": (2, WIDTH, 768)}
        | {"0.ffn_gate_exps": (2, 768, WIDTH), "0.ffn_up_exps": (2, 768, WIDTH)},
        {"expert_count": 2, "expert_used_count": 2, "expert_feed_forward_length": 768},
    ),
    "qwen35": (  # in transformers' newer way; the columns of ssm_out are reordered
        {
            **TABLE,
            **MLP,
            "0.post_attention_norm": (WIDTH,),
            "0.ssm_norm": (HEAD,),
            "0.ssm_out": (WIDTH, WIDTH),
        }
        | {"0.attn_qkv": (256, WIDTH), "0.attn_gate": (WIDTH, WIDTH), "0.ssm_conv1d": (256, 4)}
        | {"0.ssm_alpha": (4, WIDTH), "0.ssm_beta": (4, WIDTH), "0.ssm_a": (4,), "0.ssm_dt.bias": (4,)},
        {"ssm.time_step_rank": 4, "ssm.conv_kernel": 4, "ssm.state_size": HEAD, "ssm.group_count": 2}
        | {"ssm.inner_size": WIDTH, "full_attention_interval": 4, "rope.dimension_sections": [6, 5, 5, 0]},
    ),
}


def write(path, architecture="llama", shapes=LLAMA, settings=None, types=None):
    """Matrices are Q8_0 but for those in `types`. A name that starts with a number is a layer's."""
    random, writer = np.random.default_rng(0), gguf.GGUFWriter(path, architecture)
    for key, value in (SETTINGS | (settings or {})).items():
        writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.add_token_list([str(word) for word in range(WORDS)])
    writer.add_token_types([1] * WORDS)
    for name, shape in shapes.items():
        is_matrix = len(shape) > 1 and shape[-1] % 32 == 0
        values = random.normal(0, 0.1, shape) if is_matrix else random.uniform(0.5, 1.5, shape)
        kind = gguf.GGMLQuantizationType[(types or {}).get(name, "Q8_0" if is_matrix else "F32")]
        if kind.name == "Q8_K":
            data = np.zeros((shape[0], gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
        else:
            data = gguf.quantize(np.float32(-values if name.endswith("ssm_a") else values), kind)
        suffix = "" if name.endswith((".bias", "ssm_a")) else ".weight"
        writer.add_tensor("blk." * name[0].isdigit() + name + suffix, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def decoded(path):
    config = transformers.GgufConfig(dequantize=True)
    model = tiny.opened(path.parent, gguf_file=path.name, quantization_config=config, dtype=torch.float32)
    model.config.use_cache = False
    return model


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_file_runs_from_its_own_blocks(architecture, tmp_path):
    path = write(tmp_path / "model.gguf", architecture, *ARCHITECTURES[architecture])
    model, reference = load(path), decoded(path)
    model.config.use_cache = False
    assert type(model) is type(reference)
    assert tiny.error(model, reference) < 0.04
    assert sum(parameter.numel() for parameter in model.parameters()) < 3000
    for layer in tiny.quantized_layers(model):
        assert {tiny.file_of(part) for part in layer.buffers() if part.dtype is torch.uint8} <= {"model.gguf"}


def test_such_a_model_is_saved_as_qccs_folder(tmp_path):
    model = load(write(tmp_path / "model.gguf"))
    model.save_pretrained(tmp_path / "again")
    assert torch.equal(tiny.logits(tiny.opened(tmp_path / "again")), tiny.logits(model))


def test_float_activations_give_the_weights_exactly(tmp_path):
    path = write(tmp_path / "model.gguf", types={"0.ffn_up": "BF16", "0.attn_k": "F16"})
    model, reference = load(tmp_path, gguf_file="model.gguf", activations="float"), decoded(path)
    assert tiny.error(model, reference) < 1e-5
    name = "model.layers.0.self_attn.q_proj"
    assert torch.equal(model.get_submodule(name).dequantize(), reference.get_submodule(name).weight)


def test_the_rotations_are_stretched_as_the_file_says(tmp_path):
    """Transformers' reader passes over these, though Llama 3 needs them."""
    plain = load(write(tmp_path / "plain.gguf")).model.rotary_emb.inv_freq
    path = write(
        tmp_path / "linear.gguf", settings={"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}
    )
    assert torch.allclose(load(path).model.rotary_emb.inv_freq, plain / 4)

    path = write(tmp_path / "factors.gguf", shapes=LLAMA | {"rope_freqs": (HEAD // 2,)})
    rotary = load(path).model.rotary_emb
    assert torch.allclose(rotary.inv_freq, plain / torch.tensor(gguf.GGUFReader(path).tensors[-1].data))
    assert rotary.attention_scaling == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "rwkv7"}, "architecture 'rwkv7'"),
        ({"types": {"0.ffn_up": "Q8_K"}, "shapes": LLAMA | {"0.ffn_up": (32, 256)}}, "ffn_up.weight.*Q8_K"),
        ({"shapes": LLAMA | {"0.ffn_sub_norm": (WIDTH,)}}, "no place for blk.0.ffn_sub_norm"),
        ({"shapes": LLAMA | {"0.ffn_up": (32, WIDTH)}}, "blk.0.ffn_up.weight has the shape"),
        ({"shapes": TABLE | ATTENTION | MLP}, "lacks model.layers.0.post_attention_layernorm"),
        ({"settings": {"rope.scaling.type": "spiral"}}, "'spiral'"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(changes, message, tmp_path):
    with pytest.raises(qcc.ArgumentError, match=message):
        load(write(tmp_path / "model.gguf", **changes))


@pytest.mark.parametrize("length", [0, 10, 2000, -100])
def test_a_file_that_was_cut_short_is_refused(length, tmp_path):
    path = write(tmp_path / "model.gguf")
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(qcc.ArgumentError, match="not a whole GGUF file"):
        load(path)
