"""`qcc eval`."""

import os

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from qcc.models.text import SAMPLE
from qcc.torch import quantize_
from tests.models.conftest import EXAMPLES
from tests.models.folders import change_json


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr("qcc.models.evaluate.GENERATED", 2)


def rows_of(out):
    """Gives each row's size, bits, perplexity, divergence and speed."""
    return {name: [*map(float, rest[:5])] for name, *rest in map(str.split, out.splitlines()[2:-1])}


@torch.no_grad()
def test_formats_and_saved_models_get_their_figures_and_a_plot(command, model_folder, tmp_path):
    for name in ("saved", "saved.gguf"):
        assert command("quantize", model_folder, "q4_0", "-o", name).status == 0
    formats = "q4_0", EXAMPLES / "formats" / "three_bit.q", "saved", "saved.gguf"
    status, out, _ = command("eval", model_folder, *formats, "--tokens", 100, "--plot", "plot.svg")
    rows = rows_of(out)
    assert status == 0 and list(rows) == ["float", "q4_0", "three_bit", "saved", "saved.gguf"]
    table, matrices, norms = 260 * 64, 4 * 64 * 64 + 3 * 64 * 96, 3 * 64
    for name, bits in {"q4_0": 4.5, "three_bit": 3.5}.items():
        size = 8.5 * table + bits * matrices + 16 * norms
        assert rows[name][1] == pytest.approx(size / (table + matrices + norms), abs=0.005)
    assert rows["float"][1] == 16 and 0 == rows["float"][3] < rows["q4_0"][3] < rows["three_bit"][3]
    assert rows["saved"][2:4] == rows["q4_0"][2:4] == pytest.approx(rows["saved.gguf"][2:4], rel=0.01)
    assert all(row[4] > 0 for row in rows.values())
    assert all(
        word in (tmp_path / "plot.svg").read_text() for word in (*rows, "perplexity", "tokens a second")
    )

    tokens = torch.tensor(
        [AutoTokenizer.from_pretrained(model_folder).encode(SAMPLE.read_text("utf-8"))[:100]]
    )
    model = AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
    exact = model(tokens, labels=tokens)
    quantize_(model, "q4_0", progress=False)
    rounded = model(tokens, labels=tokens)
    p, q = (torch.distributions.Categorical(logits=each.logits[0, :-1]) for each in (exact, rounded))
    assert rows["float"][2] == pytest.approx(float(exact.loss.exp()), rel=1e-3)
    assert rows["q4_0"][2] == pytest.approx(float(rounded.loss.exp()), rel=1e-3)
    assert rows["q4_0"][3] == pytest.approx(float(torch.distributions.kl_divergence(p, q).mean()), abs=1e-3)

    calibrated = command(
        "eval", model_folder, "q4_0", "--tokens", 100, "--calibration", SAMPLE, "--plot", "plot.svg"
    )
    assert rows_of(calibrated.out)["q4_0"][3] < 0.9 * rows["q4_0"][3]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["awq"], "only for q8_0"),
        (["missing.q"], "missing.q"),
        (["missing.gguf"], "there is no file missing.gguf"),
        (["~typo/a.gguf"], "there is no file ~typo/a.gguf"),
        ([EXAMPLES / "rows.q"], "has no op NAME_encode"),
        (["q4_0", "--text", "missing.txt"], "there is no file missing.txt"),
        (["q4_0", "--layer", "dwon_proj=q8_0"], "matches no layer"),
        (["q4_0", "--tokens", 1], "not a whole number from 2"),
        (["q4_0", "--plot", "plot.txt"], "ends in .png, .svg or .pdf"),
    ],
)
def test_bad_input_is_named(command, model_folder, words, message):
    status, out, err = command("eval", model_folder, *words)
    assert status in (1, 2) and message in err and not out and os.listdir() == []


def test_a_text_too_long_to_keep_its_predictions_scores_the_same(command, model_folder, monkeypatch):
    words = "eval", model_folder, "q4_0", "--tokens", 1100, "--plot", "plot.svg"
    expected = rows_of(command(*words).out)["q4_0"][:4]
    monkeypatch.setattr("qcc.models.evaluate.MOST_KEPT_BYTES", 500_000)  # one window of three
    assert rows_of(command(*words).out)["q4_0"][:4] == expected


def test_a_model_with_no_perplexity_is_named(command, source):
    change_json(source / "config.json", architectures=["LlamaModel"])
    assert "a LlamaModel does not continue a text" in command("eval", source, "q4_0").err


def test_a_model_that_fails_to_run_is_named(command, source):
    change_json(source / "config.json", max_position_embeddings=1)
    assert "cannot run the float model: " in command("eval", source, "q4_0", "--tokens", 4).err
