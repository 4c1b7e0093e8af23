"""The example that quantizes a checkpoint on a Dask cluster."""

import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from qcc.torch import quantize_
from tests.models.conftest import EXAMPLES


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_cluster_gives_the_bytes_of_one_process(run, model_folder, tmp_path, request):
    run("quantize_shards.py", model_folder, "alone", "--workers", 0)
    cache = request.getfixturevalue("empty_cache")
    subprocess.run([sys.executable, EXAMPLES / "quantize_shards.py", model_folder, "cluster"], check=True)
    assert contents(tmp_path / "cluster") == contents(tmp_path / "alone")
    assert len(list(tmp_path.glob("cluster/*.safetensors"))) > 2
    assert any(cache.iterdir()), "the workers compile the encoder themselves"


def test_the_shards_hold_what_quantize_gives(run, model_folder, tmp_path):
    run("quantize_shards.py", model_folder, "shards", "--workers", 0)
    found = {k: v for path in tmp_path.glob("shards/*.safetensors") for k, v in load_file(path).items()}
    model = AutoModelForCausalLM.from_pretrained(model_folder)
    quantize_(model, "q4_0", only=lambda name, layer: name != "lm_head", progress=False)
    expected = model.state_dict()
    del expected["lm_head.weight"]  # it is the embeddings
    torch.testing.assert_close(found, dict(expected), rtol=0, atol=0)


def test_a_failure_leaves_nothing_and_replaces_nothing(run, model_folder, tmp_path):
    source = shutil.copytree(model_folder, tmp_path / "source")
    (source / "z.safetensors").write_text("no tensors")
    before = contents(source)
    for arguments, message in [
        (("source", "target"), "z.safetensors"),
        (("source", "source"), "source exists already"),
        (("missing", "target"), "it has no .safetensors files"),
    ]:
        with pytest.raises(SystemExit, match=message):
            run("quantize_shards.py", *arguments, "--workers", 0)
    assert list(tmp_path.iterdir()) == [source] and contents(source) == before


@pytest.mark.parametrize(
    ("shards", "message"),
    [
        ([torch.ones(2, 32, dtype=torch.int8)], "a.weight is int8, not one of float32"),
        ([torch.ones(2, 32).to(torch.float8_e4m3fn)], "float8_e4m3"),
        ([torch.full((2, 32), 6e5)], "a.weight has a weight that q4_0 cannot hold"),
        ([torch.eye(32).log() * 0], "a.weight has a weight that q4_0 cannot hold"),
        ([torch.ones(2, 32), torch.zeros(2, 32)], "0.safetensors and 1.safetensors both have a.q4_0_w"),
    ],
)
def test_weights_that_would_come_out_wrong_are_named(run, tmp_path, shards, message):
    for number, weights in enumerate(shards):
        save_file({"a.weight": weights}, tmp_path / f"{number}.safetensors")
    with pytest.raises(SystemExit, match=message):
        run("quantize_shards.py", ".", "target", "--workers", 0)
    assert not (tmp_path / "target").exists()


def test_embeddings_of_other_names_stay(run, tmp_path):
    kept = ["transformer.wte.weight", "transformer.wpe.weight", "shared.weight"]
    save_file({name: torch.ones(2, 32) for name in [*kept, "shared.up.weight"]}, tmp_path / "a.safetensors")
    run("quantize_shards.py", ".", "target", "--workers", 0)
    assert set(load_file(tmp_path / "target" / "a.safetensors")) == {*kept, "shared.up.q4_0_w"}
