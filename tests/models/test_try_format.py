"""The example that measures formats in a model."""

import runpy

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config

from qcc.torch import quantize_
from tests.models.conftest import EXAMPLES


@torch.no_grad()
def test_a_name_and_a_file_get_their_figures_and_a_plot(run, model_folder, tmp_path):
    formats = "q4_0", EXAMPLES / "formats" / "three_bit.q"
    report = run("try_format.py", *formats, "--model", model_folder, "--tokens", 100, "--plot", "plot.svg")
    rows = {name: [*map(float, rest[:-1])] for name, *rest in map(str.split, report.splitlines()[2:-1])}
    assert {name: row[0] for name, row in rows.items()} == {"f32": 32, "q4_0": 4.5, "three_bit": 3.5}
    assert 0 == rows["f32"][2] < rows["q4_0"][2] < rows["three_bit"][2]
    assert all(row[3] > 0 for row in rows.values())
    assert "three_bit" in (tmp_path / "plot.svg").read_text()

    text = (EXAMPLES.parent / "qcc/models/alice.txt").read_text()
    tokens = torch.tensor([AutoTokenizer.from_pretrained(model_folder).encode(text)[:100]])
    model = AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
    exact = model(tokens, labels=tokens)
    quantize_(model, "q4_0", progress=False)
    rounded = model(tokens, labels=tokens)
    p, q = (torch.distributions.Categorical(logits=each.logits[0, :-1]) for each in (exact, rounded))
    assert rows["f32"][1] == pytest.approx(float(exact.loss.exp()), rel=1e-3)
    assert rows["q4_0"][1] == pytest.approx(float(rounded.loss.exp()), rel=1e-3)
    assert rows["q4_0"][2] == pytest.approx(float(torch.distributions.kl_divergence(p, q).mean()), abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["awq"], "awq is neither a .q file nor one of q8_0"),
        (["missing.q"], "missing.q"),
        ([EXAMPLES / "rows.q"], "has no op NAME_encode"),
        (["half.q"], "has half_encode, but no half_linear_int8 or half_linear"),
        (["q4_0", "--text", "missing.txt"], "missing.txt"),
        (["q4_0", "--tokens", 1], "at least two tokens"),
        (["tq2_0", "--tokens", 2], "tq2_0 fits none of the model's layers"),
    ],
)
def test_bad_input_is_named(run, model_folder, tmp_path, arguments, message):
    (tmp_path / "half.q").write_text(
        "op half_encode(w: f32[N, K]) -> (h: f16[N, K]) { h[n, k] = f16(w[n, k]) }"
    )
    with pytest.raises(SystemExit, match=message):
        run("try_format.py", *arguments, "--model", model_folder)
    assert not (tmp_path / "formats.png").exists()


def test_matrices_that_stay_in_floats_count_in_the_size():
    """GPT-2's layers are no `nn.Linear`: only its head of 64 x 32 is quantized, and 12 x 32 x 32 are not."""
    model = AutoModelForCausalLM.from_config(GPT2Config(vocab_size=64, n_embd=32, n_layer=1, n_head=1))
    quantize_(model, "q4_0", progress=False)
    bits = runpy.run_path(str(EXAMPLES / "try_format.py"))["bits_per_weight"](model)
    assert bits == pytest.approx((2 * 4.5 + 12 * 32) / 14)
