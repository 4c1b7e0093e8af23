"""The example programs, run as their users run them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import qcc

ROOT = Path(__file__).parents[2]


def run(*command, status=0):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def test_the_first_example_from_python_and_from_c(tmp_path):
    run(sys.executable, "-m", "qcc", "compile", "examples/ops.q", "-o", tmp_path)
    report = run(sys.executable, "examples/run.py", tmp_path, "--width", "100")
    assert len(re.findall(r"the same bits as the interpreter\n  [\d,.]+ us; NumPy", report)) == 4

    linking = [f"-I{tmp_path}", f"-L{tmp_path}", "-lops", f"-Wl,-rpath,{tmp_path}"]
    run("cc", "-Wall", "-Wextra", "-Werror", "examples/from_c.c", *linking, "-o", tmp_path / "from_c")
    assert run(tmp_path / "from_c") == f"on {qcc.targets()[0]}:\n127 66.5 131.75\n-254 -124 354\n"


@pytest.fixture
def tiny_model(tmp_path):
    """Laid out like Llama, in two shards."""
    random, words = np.random.default_rng(0), ["?", "one", "small", "step"]

    def weights(*shape):
        return random.standard_normal(shape).astype(ml_dtypes.bfloat16)

    layer = {f"self_attn.{part}_proj": weights(rows, 72) for part, rows in (("q", 72), ("k", 24), ("v", 24))}
    layer["input_layernorm"] = weights(72)
    save_file({f"model.layers.0.{name}.weight": w for name, w in layer.items()}, tmp_path / "1.safetensors")
    save_file({"model.embed_tokens.weight": weights(len(words), 72)}, tmp_path / "2.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"rms_norm_eps": 1e-5}))
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def test_a_real_layer_from_a_folder(tiny_model):
    report = run(sys.executable, "examples/real_layer.py", tiny_model, "--text", "one small step for one")
    assert "5 tokens of bfloat16, 72 to 120 features" in report
    assert "the same bits, in 600 values" in report
    assert 0.2 < float(re.search(r"error +([\d.]+)%", report)[1]) < 2
    assert re.search(r"time +[\d,.]+ us; NumPy in f32 takes [\d,.]+ us", report)


def test_a_model_that_lacks_a_weight_is_named(tiny_model):
    (tiny_model / "2.safetensors").unlink()
    message = run(sys.executable, "examples/real_layer.py", tiny_model, status=1)
    assert message == f"cannot read the model {tiny_model}: it has no model.embed_tokens.weight\n"


@pytest.mark.parametrize(
    "setting", [{"model_type": "gemma"}, {"quantization_config": {"quant_method": "fp8"}}]
)
def test_a_model_with_other_arithmetic_is_named(tiny_model, setting):
    (tiny_model / "config.json").write_text(json.dumps({"rms_norm_eps": 1e-5} | setting))
    assert next(iter(setting)) in run(sys.executable, "examples/real_layer.py", tiny_model, status=1)


def test_a_real_layer_has_its_biases(tiny_model):
    """Beside biases so large, the error of int8 vanishes."""
    sizes = {"q": 72, "k": 24, "v": 24}
    biases = {f"model.layers.0.self_attn.{part}_proj.bias": np.full(n, 1e5, "f") for part, n in sizes.items()}
    save_file(biases, tiny_model / "3.safetensors")
    report = run(sys.executable, "examples/real_layer.py", tiny_model)
    assert "the same bits" in report and re.search(r"error +0\.00%", report)
