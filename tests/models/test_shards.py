"""The example that quantizes a checkpoint on a Dask cluster."""

import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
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
