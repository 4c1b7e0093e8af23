"""The decoder for GGUF files: right, and the same bits however it is run."""

import re
import runpy
import shutil
import subprocess
import sys

import gguf
import numpy as np
import pytest

from tests.models import tiny
from tests.models.conftest import EXAMPLES
from tests.targets import runnable

example = runpy.run_path(str(EXAMPLES / "llama.py"))
File, Llama = example["File"], example["Llama"]
TOKENS = np.random.default_rng(0).integers(0, len(tiny.WORDS), example["STEP"] + 37)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tiny.write_gguf(tmp_path_factory.mktemp("gguf") / "tiny.gguf")


@pytest.fixture(scope="module")
def logits(path):
    return Llama(File(path), len(TOKENS), threads=1).feed(TOKENS, every=True)


def in_float64(path, tokens, scale=1):
    tensors = gguf.GGUFReader(path).tensors
    w = {t.name.removesuffix(".weight"): np.float64(gguf.dequantize(t.data, t.tensor_type)) for t in tensors}
    speed = tiny.BASE ** -np.linspace(0, 1, tiny.HEAD_WIDTH // 2, endpoint=False) / w["rope_freqs"]
    turn = np.exp(1j * np.outer(np.arange(len(tokens)) / scale, speed))[:, None]

    def norm(x, name):
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + tiny.EPS) * w[name]

    def heads(x, name):
        y = (x @ w[name].T).reshape(len(x), -1, tiny.HEAD_WIDTH)
        return y.repeat(tiny.HEADS // y.shape[1], 1)

    x = w["token_embd"][tokens]
    for layer in (f"blk.{number}" for number in range(tiny.DEPTH)):
        q, k, v = (heads(norm(x, f"{layer}.attn_norm"), f"{layer}.attn_{part}") for part in "qkv")
        q, k = ((part.view(complex) * turn).view(float) for part in (q, k))
        weight = np.tril(np.exp(np.einsum("tad,jad->atj", q, k) / np.sqrt(tiny.HEAD_WIDTH)))
        mixed = np.einsum("atj,jad->tad", weight / weight.sum(-1, keepdims=True), v)
        x = x + mixed.reshape(len(x), -1) @ w[f"{layer}.attn_output"].T
        gate, up = (norm(x, f"{layer}.ffn_norm") @ w[f"{layer}.ffn_{part}"].T for part in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w[f"{layer}.ffn_down"].T
    return norm(x, "output_norm") @ w.get("output", w["token_embd"]).T


def logits_of(path):
    return Llama(File(path), len(TOKENS)).feed(TOKENS, every=True)


def errors_of(logits, exact):
    return np.linalg.norm(logits - exact, axis=1) / np.linalg.norm(exact, axis=1)


def test_the_logits_are_right_but_for_the_rounding_of_activations(path, logits):
    errors = errors_of(logits, in_float64(path, TOKENS))
    assert errors.mean() < 0.04 and errors.max() < 0.15


def test_matrices_of_one_to_three_bits(tmp_path):
    random, changes = np.random.default_rng(1), {}
    for name, kind in {"attn_v": "IQ3_S", "ffn_gate": "IQ1_S", "ffn_up": "IQ1_S"}.items():
        rows, columns, _ = tiny.LAYER[name]
        blocks = tiny.gguf_weights(kind, random, rows, columns)[0]["w"].reshape(rows, -1)
        changes |= {f"blk.{layer}.{name}": (blocks, kind) for layer in range(tiny.DEPTH)}
    path = tiny.write_gguf(tmp_path / "a.gguf", **changes)
    assert errors_of(logits_of(path), in_float64(path, TOKENS)).mean() < 0.04


@pytest.mark.parametrize(
    ("rope", "scale"),
    [
        ({"scale_linear": 4.0}, 4),
        ({"scaling.factor": 4.0}, 4),
        ({"scaling.factor": 2.5, "scaling.type": "linear", "scale_linear": 8.0}, 2.5),
        ({"scaling.factor": 4.0, "scaling.type": "none"}, 1),
        ({"scaling.factor": 0.0, "scale_linear": 4.0}, 1),
    ],
)
def test_positions_are_scaled_linearly(tmp_path, rope, scale):
    path = tiny.write_gguf(tmp_path / "a.gguf", settings={f"llama.rope.{key}": v for key, v in rope.items()})
    assert errors_of(logits_of(path), in_float64(path, TOKENS, scale)).mean() < 0.04


def test_settings_that_change_nothing_are_accepted(tmp_path, logits):
    settings = {
        "general.name": "tiny",
        "quantize.imatrix.file": "tiny.dat",
        "split.count": 0,  # as in a file that was merged from parts
        "llama.vocab_size": len(tiny.WORDS),
        "llama.expert_count": 0,
        "llama.attention.causal": True,
        "llama.rope.dimension_count": tiny.HEAD_WIDTH,
        "llama.rope.scaling.attn_factor": 1.0,
        "llama.rope.scaling.original_context_length": 16,
    }
    assert logits_of(tiny.write_gguf(tmp_path / "a.gguf", settings=settings)).tobytes() == logits.tobytes()


@pytest.fixture
def parts(tmp_path):
    """Three parts, of which the last has only the output's weights. `whole.gguf` has the same tensors."""
    output = tiny.q8_0(np.random.default_rng(1).normal(0, 0.2, (len(tiny.WORDS), tiny.WIDTH)))
    tiny.write_gguf(tmp_path / "whole.gguf", output=output)
    options = {"split_max_tensors": 21, "small_first_shard": True}
    tiny.write_gguf(tmp_path / "a.gguf", options=options, output=output)
    return sorted(tmp_path.glob("a-*.gguf"))


def test_a_split_file_is_read_whole(parts, tmp_path):
    assert [tensor.name for tensor in gguf.GGUFReader(parts[2]).tensors] == ["output.weight"]
    assert errors_of(logits_of(parts[0]), in_float64(tmp_path / "whole.gguf", TOKENS)).mean() < 0.04


def test_parts_that_do_not_belong_together_are_named(run, parts, tmp_path):
    def refused(path, message):
        with pytest.raises(SystemExit, match=message):
            run("run_gguf.py", path, "A")

    refused(parts[1], "it is part 2 of 3; name the first part")
    refused(shutil.copy(parts[0], "renamed.gguf"), "its name must end in -00001-of-00003.gguf")
    shutil.copy(parts[1], parts[2])
    refused(parts[0], f"the split.no of .*{parts[2].name} is not 2")
    tiny.write_gguf(parts[2], settings={"split.no": 2})
    refused(parts[0], "two of its parts have the tensor token_embd.weight")
    parts[2].write_bytes(b"GGUF")
    refused(parts[0], f"{parts[2].name} is not a whole GGUF file")
    parts[2].unlink()
    refused(parts[0], f"No such file.*{parts[2].name}")


@pytest.mark.parametrize("cuts", [range(1, len(TOKENS)), [2, 9, 42, 43], [len(TOKENS) - 1]], ids=len)
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_any_threads_and_any_split_give_the_same_bits(path, logits, threads, cuts):
    model = Llama(File(path), 300, threads=threads)
    model.feed(TOKENS[::-1])  # what an earlier sequence left in the cache must not count
    model.length = 0
    found = np.concatenate([model.feed(part, every=True) for part in np.split(TOKENS, cuts)])
    assert found.tobytes() == logits.tobytes()


@pytest.mark.parametrize("target", ["generic", "avx2"])
def test_other_targets_give_the_same_bits(path, logits, target):
    model = Llama(File(path), len(TOKENS), target=runnable(target))
    assert model.feed(TOKENS[:-1], every=True).tobytes() == logits[:-1].tobytes()
    assert model.feed(TOKENS[-1:]).tobytes() == logits[-1].tobytes()


def test_bad_tokens_are_refused_and_change_nothing(path, logits):
    model = Llama(File(path), 3)
    model.feed(TOKENS[:1])
    for tokens, message in [
        ([], "1 to 2"),
        (TOKENS[:3], "1 to 2"),
        ([0, -1], "0 to 259"),
        ([260], "0 to 259"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.feed(tokens)
    assert model.feed(TOKENS[1:3]).tobytes() == logits[2].tobytes()


def test_the_command_continues_a_text_without_torch(path):
    model, tokens = Llama(File(path), 8), [tiny.WORDS.index(word) for word in ("A", "Ġthe")]
    for _ in range(6):
        model.length = 0
        tokens.append(int(model.feed(tokens).argmax()))
    expected = tiny.decoders.ByteLevel().decode([tiny.WORDS[token] for token in tokens])

    command = [sys.executable, "-X", "importtime", EXAMPLES / "run_gguf.py", path, "A the", "--tokens", "6"]
    done = subprocess.run(command, capture_output=True, check=True)
    assert done.stdout.decode() == expected + "\n"
    assert b"read 2 tokens" in done.stderr and b"made 6 tokens" in done.stderr
    assert b" gguf\n" in done.stderr and b" torch\n" not in done.stderr


ONES = np.ones(tiny.WIDTH, np.float32), "F32"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "gemma"}, "its architecture is gemma, not llama"),
        ({"options": {"endianess": gguf.GGUFEndian.BIG}}, "it has the big-endian byte order"),
        ({"blk.0.ffn_down": None}, "it has no tensor blk.0.ffn_down"),
        ({"blk.0.attn_v": (np.ones((64, 256), np.float16), "F16")}, "blk.0.attn_v is F16, which is none of"),
        ({"blk.0.attn_v": (np.ones((64, 144), np.uint8), "NVFP4")}, "blk.0.attn_v is NVFP4, which is none"),
        ({"output_norm": (np.ones(256, np.int32), "I32")}, "output_norm is I32, not F32"),
        ({"blk.0.attn_output.bias": ONES}, "it has the tensor blk.0.attn_output.bias, which"),
        ({"blk.0.ffn_down.scale": ONES}, "it has the tensor blk.0.ffn_down.scale, which"),
        ({"blk.1.attn_q_norm": ONES}, "it has the tensor blk.1.attn_q_norm.weight, which"),
        ({"rope_factors_long": ONES}, "it has the tensor rope_factors_long.weight, which"),
        ({"settings": {"llama.block_count": 1}}, "it has the tensor blk.1."),
        ({"output": tiny.q8_0(np.ones((9, 256)))}, "output.weight has the shape (9, 256), but"),
        (  # stacked, the two have the right number of rows
            {"blk.0.ffn_gate": tiny.q8_0(np.ones((64, 256))), "blk.0.ffn_up": tiny.q8_0(np.ones((128, 256)))},
            "blk.0.ffn_gate.weight has the shape (64, 256), but the settings call for (96, 256)",
        ),
        ({"output_norm": (ONES[0] * np.nan, "F32")}, "its logits after 1 tokens are not finite"),
    ],
)
def test_a_file_that_does_not_fit_is_named(run, changes, message):
    with pytest.raises(SystemExit, match=re.escape(f"cannot run odd.gguf: {message}")):
        run("run_gguf.py", tiny.write_gguf("odd.gguf", **changes), "A")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("llama.rope.scaling.type", "yarn"),
        ("llama.rope.scaling.type", "longrope"),
        ("llama.rope.scaling.attn_factor", 1.5),
        ("llama.rope.scaling.factor", -4.0),
        ("llama.rope.scaling.factor", "4"),
        ("llama.rope.freq_base", 0.0),
        ("llama.rope.dimension_count", 16),
        ("llama.attention.value_length", 64),
        ("llama.attention.causal", False),
        ("llama.attention.sliding_window", 8),
        ("llama.attention.head_count", 0),
        ("llama.attention.head_count_kv", [2, 1]),
        ("llama.attention.layer_norm_rms_epsilon", None),
        ("llama.expert_count", 8),
        ("llama.nextn_predict_layers", 1),
        ("llama.a_setting_of_the_future", 1),
        ("prism.hadamard.version", 1),
        ("split.tensors.count", 30),
        ("tokenizer.ggml.model", "llama"),
        ("tokenizer.ggml.pre", "tekken"),
        ("tokenizer.ggml.pre", None),
        ("tokenizer.ggml.add_eos_token", True),
        ("tokenizer.ggml.normalizer.nfc", True),
        ("tokenizer.ggml.suppress_tokens", [5]),
        ("tokenizer.ggml.eot_token_id", 260),
        ("tokenizer.ggml.merges", ["no such"]),
        ("tokenizer.ggml.tokens", tiny.WORDS[:-1]),
        ("tokenizer.ggml.tokens", [*tiny.WORDS[:-1], "A"]),
    ],
)
def test_a_setting_that_is_not_implemented_is_named(run, key, value):
    with pytest.raises(SystemExit, match=f"cannot run odd.gguf: (its|it has no setting) {key}"):
        run("run_gguf.py", tiny.write_gguf("odd.gguf", settings={key: value}), "A")


def test_generation_ends_with_the_models_context(run, path):
    short = tiny.write_gguf("short.gguf", settings={"llama.context_length": 4})
    assert run("run_gguf.py", short, "A", "--tokens", 10**12) == run("run_gguf.py", path, "A", "--tokens", 3)
    with pytest.raises(SystemExit, match=r"its llama\.context_length is 4, but the text has 5 tokens"):
        run("run_gguf.py", short, "ABCDE")


def test_generation_ends_at_the_end_of_a_turn(run, path):
    first = int(Llama(File(path), 1).feed([tiny.WORDS.index("A")]).argmax())
    ending = tiny.write_gguf("ending.gguf", settings={"tokenizer.ggml.eot_token_id": first})
    assert run("run_gguf.py", ending, "A") == "A\n" != run("run_gguf.py", path, "A")


@pytest.mark.parametrize("length", [0, 10, 1000, -1000])
def test_a_file_that_was_cut_short_is_named(run, path, tmp_path, length):
    (tmp_path / "short.gguf").write_bytes(path.read_bytes()[:length])
    with pytest.raises(SystemExit, match=r"cannot run short\.gguf: it is not a whole GGUF file"):
        run("run_gguf.py", "short.gguf", "A")
