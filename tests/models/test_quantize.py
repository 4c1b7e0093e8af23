"""`qcc quantize`, into a folder."""

import functools
import json
import os
import re
import signal
import sys
import weakref

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import qcc
from qcc.models.checkpoint import Checkpoint
from qcc.models.folder import FolderWriter
from qcc.models.shards import Shards
from qcc.models.text import SAMPLE, windows_of
from qcc.torch import quantize_
from qcc.transformers import load
from tests.models import tiny
from tests.models.conftest import EXAMPLES
from tests.models.folders import change_json, change_tensors, contents, tensors_in

UP, TABLE = "model.layers.0.mlp.up_proj.weight", "model.embed_tokens.weight"
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}
COMPRESSED_FP8 = {"quant_method": "compressed-tensors", "format": "float-quantized"}


def assert_holds(output, source, format, **options):
    """The folder loads as what `quantize_` makes of the whole model."""
    expected = AutoModelForCausalLM.from_pretrained(source)
    quantize_(expected, format, progress=False, **options)
    torch.testing.assert_close(load(output).state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Llama", {"attention_bias": True}),
        ("Mixtral", EXPERTS | {"tie_word_embeddings": False}),
        ("GPT2", {"n_positions": 32}),
    ],
)
def test_the_folder_holds_what_quantize_gives(command, tmp_path, monkeypatch, kind, settings):
    source = tiny.write_folder(tmp_path / "source", kind, **settings)
    (source / "chat_template.jinja").write_text("{{ messages }}")
    before = contents(source)
    monkeypatch.setattr("qcc.models.folder.LEAST_SHARD", 0)
    status, out, _ = command("quantize", source, "q4_0", "-o", "new/out")
    assert status == 0 and "q8_0" in out and "wrote new/out" in out
    assert_holds("new/out", source, "q4_0")
    assert AutoTokenizer.from_pretrained("new/out").chat_template == "{{ messages }}"
    assert len(list(tmp_path.glob("new/out/*.safetensors"))) > 1
    assert len({path.stat().st_mode for path in tmp_path.glob("new/out/*")}) == 1
    assert contents(source) == before and sorted(os.listdir()) == ["new", "source"]


def test_a_users_format_travels_with_the_folder_and_layers_may_differ(command, model_folder, tmp_path):
    format = EXAMPLES / "formats" / "three_bit.q"
    (tmp_path / "mine.q").write_bytes(format.read_bytes())
    layers = "--layer", "down_proj=q4_0", "--layer", "layers.0.self_attn=float"
    assert command("quantize", model_folder, "mine.q", "-o", "out", *layers).status == 0
    (tmp_path / "mine.q").unlink()
    assert_holds("out", model_folder, format, overrides={"down_proj": "q4_0", "self_attn": None})


@pytest.mark.parametrize(("kind", "settings"), [("Llama", {}), ("Mixtral", EXPERTS)])
def test_calibration_holds_one_block_and_gives_the_whole_models_result(
    command, tmp_path, monkeypatch, kind, settings
):
    source = tiny.write_folder(tmp_path / "source", kind, num_hidden_layers=2, **settings)
    change_json(source / "config.json", dtype="float32", max_position_embeddings=100)
    change_tensors(source, {key: tensor.float() for key, tensor in tensors_in(source).items()})
    alive, read = {}, Checkpoint.read

    def watched(checkpoint, name):
        if name.startswith("model.layers.1"):
            assert not [each for each, ref in alive.items() if each.startswith("model.layers.0") and ref()]
        tensor = read(checkpoint, name)
        if tensor.numel() > 1000:
            alive[name] = weakref.ref(tensor.untyped_storage())
        return tensor

    monkeypatch.setattr(Checkpoint, "read", watched)
    calibration = "--calibration", SAMPLE, "--calibration-tokens", 250
    assert command("quantize", source, "q4_0", "-o", "out", *calibration).status == 0
    windows = windows_of(SAMPLE, 250, Checkpoint(source))
    assert windows.shape == (3, 83)
    assert_holds("out", source, "q4_0", calibration=[windows])


def test_a_cluster_gives_the_bytes_of_one_process(command, model_folder, tmp_path):
    from distributed import LocalCluster, get_task_stream

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        LocalCluster(processes=False, protocol="tcp://", **options) as cluster,
        cluster.get_client() as client,
    ):
        for name in ("out", "out.gguf"):
            with get_task_stream(client) as tasks:
                done = command(
                    "quantize",
                    model_folder,
                    "q4_0",
                    "-o",
                    f"cluster/{name}",
                    "--scheduler",
                    cluster.scheduler_address,
                )
            assert done.status == 0 and len(tasks.data) >= 8
            assert command("quantize", model_folder, "q4_0", "-o", f"alone/{name}").status == 0
    assert contents(tmp_path / "cluster") == contents(tmp_path / "alone")


def test_the_index_says_which_tensors_count(source, model_folder):
    index = json.loads((source / "model.safetensors.index.json").read_text())["weight_map"]
    save_file({UP: torch.zeros(96, 64)}, source / "consolidated.safetensors")
    stale = {UP: torch.zeros(96, 64), TABLE: tensors_in(source)[TABLE]}
    change_json(source / "model.safetensors.index.json", weight_map=index | {TABLE: "z.safetensors"})
    save_file(stale, source / "z.safetensors")
    assert torch.equal(Checkpoint(source).read(UP), tensors_in(model_folder)[UP])


def test_a_tied_table_is_read_under_either_name_and_two_that_differ_stay_apart(command, source, tmp_path):
    table = tensors_in(source)[TABLE]
    for changes in ({"lm_head.weight": table}, {TABLE: None}):
        change_tensors(source, changes)
        checkpoint = Checkpoint(source)
        assert "lm_head.weight" not in checkpoint.names and torch.equal(checkpoint.read(TABLE), table)
    change_tensors(source, {TABLE: -table})
    assert command("quantize", source, "q4_0", "-o", "out").status == 0
    tensors = load("out").state_dict()
    assert not torch.equal(tensors["lm_head.q8_0_w"], tensors["model.embed_tokens.q8_0_w"])


@pytest.mark.parametrize(
    ("quantization", "ending", "shape", "tile"),
    [
        ({"quant_method": "fp8", "weight_block_size": [64, 32]}, "_scale_inv", (2, 2), (64, 32)),
        ({"quant_method": "fp8"}, "_scale", (), (96, 64)),
        (COMPRESSED_FP8 | {"config_groups": None}, "_scale", (96, 1), (1, 64)),
        ({"quant_method": "fbgemm_fp8"}, "_scale", (96,), (1, 64)),
    ],
)
def test_fp8_tensors_are_scaled(command, source, tmp_path, quantization, ending, shape, tile):
    codes = (tensors_in(source)[UP] * 100).to(torch.float8_e4m3fn)
    scale = torch.rand(shape, generator=torch.Generator().manual_seed(0)) + 0.5
    spread = torch.kron(scale.reshape(-(-96 // tile[0]), -1), torch.ones(tile))[:96]
    change_tensors(source, {UP: codes.float() * spread})
    assert command("quantize", source, "q4_0", "-o", "from_floats").status == 0

    change_tensors(
        source, {UP: codes, UP + ending: scale, UP.replace("weight", "input_scale"): torch.ones(1)}
    )
    change_json(source / "config.json", quantization_config=quantization)
    assert command("quantize", source, "q4_0", "-o", "from_fp8")[::2] == (0, "")
    assert contents(tmp_path / "from_fp8") == contents(tmp_path / "from_floats")


def test_fp8_tiles_that_the_config_does_not_name_are_those_of_transformers(tmp_path):
    codes, scale = torch.ones(192, 8).to(torch.float8_e4m3fn), torch.tensor([[2.0], [3.0]])
    save_file({"w": codes, "w_scale_inv": scale}, tmp_path / "model.safetensors")
    assert Shards(tmp_path, {"quant_method": "fp8"}).read("w")[:, 0].tolist() == [2] * 128 + [3] * 64


def test_tensors_that_the_model_has_no_place_for_are_named(command, source):
    change_tensors(source, {"value_head.weight": torch.ones(1, 64)})
    status, _, err = command("quantize", source, "q4_0", "-o", "out")
    assert status == 0 and "no use for 1 of the tensors, such as value_head.weight" in err


def cut_short(folder):
    path = min(folder.glob("*.safetensors"))
    path.write_bytes(path.read_bytes()[:-9])


def index_with(folder, shard):
    path = folder / "model.safetensors.index.json"
    places = json.loads(path.read_text())["weight_map"]
    change_json(path, weight_map=places | {UP: shard or places[TABLE]})


FP8 = torch.ones(96, 64).to(torch.float8_e4m3fn)
DAMAGE = {
    "cannot read .*00001-of": cut_short,
    "cannot read .*gone.safetensors": lambda folder: index_with(folder, "gone.safetensors"),
    "outside its folder": lambda folder: index_with(folder, "../a.safetensors"),
    f"lacks {UP}, which the index puts there": lambda folder: index_with(folder, None),
    "has no model.safetensors": lambda folder: (folder / "model.safetensors.index.json").unlink(),
    "has no config.json": lambda folder: (folder / "config.json").unlink(),
    "cannot read .*config.json": lambda folder: (folder / "config.json").write_text("{"),
    "quantized already, by gptq": lambda folder: change_json(
        folder / "config.json", quantization_config={"quant_method": "gptq"}
    ),
    "cannot read the quantization_config": lambda folder: change_json(
        folder / "config.json", quantization_config=COMPRESSED_FP8 | {"config_groups": {"FP8": ["Linear"]}}
    ),
    f"are both {UP}": {UP.removeprefix("model."): torch.ones(96, 64)},
    f"has no tensor for {UP}": {UP: None},
    f"{UP} has the shape .2, 64., but config.json calls for .96, 64.": {UP: torch.ones(2, 64)},
    f"{UP} holds torch.int8": {UP: torch.ones(96, 64, dtype=torch.int8)},
    "up_proj: q4_0 cannot hold": {UP: torch.full((96, 64), torch.nan)},
    f"{UP} is FP8, but there is no": {UP: FP8, UP.replace("weight", "scale_weight"): torch.ones(1)},
    f"the scales of {UP} do not fit": {UP: FP8, f"{UP}_scale": torch.ones(5, 1)},
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_model_is_named_and_nothing_is_left(command, source, message):
    damage = DAMAGE[message]
    damage(source) if callable(damage) else change_tensors(source, damage)
    before = contents(source)
    status, _, err = command("quantize", source, "q4_0", "-o", "new/out")
    assert status == 1 and re.search(message, err), err
    assert os.listdir() == ["source"] and contents(source) == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("source q4_0 -o source", "source exists already"),
        ("source q4_0 -o source/config.json", "config.json exists already"),
        ("source q4_0 -o source/config.json/out", "config.json is no folder"),
        ("source q4_0 -o new/../source", "source exists already"),
        ("source q4_0 --output=", "the name of the output is empty"),
        ("./nowhere q4_0 -o out", "there is no folder ./nowhere"),
        ("~typo/model q4_0 -o ~typo/out", "there is no folder ~typo/model"),
        ("source q4_0 -o out --calibration ~typo/a.txt", "there is no file ~typo/a.txt"),
        ("source/config.json q4_0 -o out", "is a file"),
        ("source awq -o out", "only for q8_0"),
        ("source missing.q -o out", "missing.q"),
        ("source q4_0 -o out --layer q8_0", "is not PATTERN=FORMAT"),
        ("source q4_0 -o out --layer dwon_proj=q8_0", "dwon_proj"),
        ("source q4_0 -o out --layer *=float", "takes none of the model's layers"),
        ("source q4_0 -o out --calibration missing.txt", "there is no file missing.txt"),
        ("source q4_0 -o out --calibration source/config.json --calibration-tokens 1", "from 2 to"),
        ("source q4_0 -o out --calibration source/model-00001-of-00003.safetensors", "is not UTF-8 text"),
        ("source nf4 -o out --layer mlp=float --calibration source/config.json", "nf4 has no use for"),
        ("source q4_0 -o out --scheduler nonsense://", "cannot reach a Dask scheduler"),
    ],
)
def test_a_bad_command_is_named_and_nothing_is_left(command, source, model_folder, words, message):
    status, _, err = command("quantize", *words.split())
    assert status in (1, 2) and message in err, err
    assert os.listdir() == ["source"] and contents(source) == contents(model_folder)


def test_an_empty_folder_is_not_replaced(command, model_folder):
    os.mkdir("private", 0o700)
    assert "private exists already" in command("quantize", model_folder, "q4_0", "-o", "private").err


@pytest.mark.parametrize(
    ("number", "handler", "status", "left"),
    [
        (signal.SIGINT, signal.default_int_handler, 130, []),
        (signal.SIGTERM, signal.SIG_DFL, 143, []),
        (signal.SIGHUP, signal.SIG_DFL, 129, []),
        (signal.SIGHUP, signal.SIG_IGN, 0, ["out"]),
    ],
    ids=["Ctrl-C", "kill", "hangup", "nohup"],
)
def test_a_signal_leaves_no_draft(command, model_folder, monkeypatch, request, number, handler, status, left):
    request.addfinalizer(functools.partial(signal.signal, number, signal.signal(number, handler)))
    finish = FolderWriter.finish
    monkeypatch.setattr(FolderWriter, "finish", lambda writer: signal.raise_signal(number) or finish(writer))
    assert command("quantize", model_folder, "q4_0", "-o", "out").status == status
    assert os.listdir() == left and signal.getsignal(number) == handler


@pytest.mark.parametrize("words", ["quantize model q4_0 -o out", "eval model q4_0"])
@pytest.mark.parametrize("module", ["torch", "transformers.conversion_mapping"], ids=["missing", "too old"])
def test_the_extra_is_named(command, monkeypatch, words, module):
    monkeypatch.delitem(sys.modules, "qcc.models.checkpoint")
    monkeypatch.setitem(sys.modules, module, None)
    status, _, err = command(*words.split())
    assert status == 1 and f"cannot import {module};" in err and 'pip install "qcc[models]"' in err


def test_the_first_of_a_repeated_pattern_counts(command, model_folder):
    command("quantize", model_folder, "q4_0", "-o", "out", "--layer=up_proj=q8_0", "--layer=up_proj=float")
    assert_holds("out", model_folder, "q4_0", overrides={"up_proj": "q8_0"})


def test_a_config_with_no_dtype_takes_that_of_the_tensors(command, source):
    change_json(source / "config.json", dtype=None)
    command("quantize", source, "q4_0", "-o", "out")
    assert load("out").dtype is Checkpoint(source).skeleton.dtype is torch.bfloat16


def test_an_adapter_is_not_dropped(command, source):
    (source / "adapter_config.json").write_text("{}")
    assert "has an adapter" in command("quantize", source, "q4_0", "-o", "out").err


def test_a_scale_that_overflows_in_a_users_format_is_not_written(command, source):
    change_tensors(source, {UP: tensors_in(source)[UP] * 1e7})
    err = command("quantize", source, EXAMPLES / "formats" / "three_bit.q", "-o", "out").err
    assert re.search("up_proj: .* a scale overflows", err) and os.listdir() == ["source"]


def test_a_text_is_the_same_as_windows_saves_it(model_folder, tmp_path):
    (tmp_path / "a.txt").write_text(SAMPLE.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    checkpoint = Checkpoint(model_folder)
    assert torch.equal(*(windows_of(path, 2000, checkpoint) for path in (tmp_path / "a.txt", SAMPLE)))
    (tmp_path / "a.txt").write_text("", "utf-8-sig")
    with pytest.raises(qcc.ArgumentError, match="fewer than two tokens"):
        windows_of(tmp_path / "a.txt", 2000, checkpoint)
