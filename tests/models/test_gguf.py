"""The decoder for GGUF files: right, and the same bits however it is run."""

import runpy
import subprocess
import sys

import gguf
import numpy as np
import pytest

import qcc
from tests.models import tiny
from tests.models.conftest import EXAMPLES

example = runpy.run_path(str(EXAMPLES / "llama.py"))
File, Llama = example["File"], example["Llama"]
TOKENS = np.random.default_rng(0).integers(0, len(tiny.WORDS), example["STEP"] + 37)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tiny.write_gguf(tmp_path_factory.mktemp("gguf") / "tiny.gguf")


@pytest.fixture(scope="module")
def logits(path):
    return Llama(File(path), len(TOKENS), threads=1).feed(TOKENS, every=True)


def in_float64(path, tokens):
    tensors = gguf.GGUFReader(path).tensors
    w = {t.name.removesuffix(".weight"): np.float64(gguf.dequantize(t.data, t.tensor_type)) for t in tensors}
    speed = tiny.BASE ** -np.linspace(0, 1, tiny.HEAD_WIDTH // 2, endpoint=False) / w["rope_freqs"]
    turn = np.exp(1j * np.outer(range(len(tokens)), speed))[:, None]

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
    return norm(x, "output_norm") @ w["token_embd"].T


def test_the_logits_are_right_but_for_the_rounding_of_activations(path, logits):
    exact = in_float64(path, TOKENS)
    errors = np.linalg.norm(logits - exact, axis=1) / np.linalg.norm(exact, axis=1)
    assert errors.mean() < 0.04 and errors.max() < 0.15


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
    model = Llama(File(path), len(TOKENS), target=target if target in qcc.targets() else f"{target}:emulated")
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


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "gemma"}, "its architecture is gemma, not llama"),
        ({"blk.0.ffn_down": None}, "it has no tensor blk.0.ffn_down"),
        ({"blk.0.attn_v": (np.ones((64, 256), np.float16), "F16")}, "blk.0.attn_v is F16, which is none of"),
    ],
)
def test_a_file_that_does_not_fit_is_named(run, changes, message):
    with pytest.raises(SystemExit, match=f"cannot run odd.gguf: {message}"):
        run("run_gguf.py", tiny.write_gguf("odd.gguf", **changes), "A")


@pytest.mark.parametrize("length", [0, 10, 1000, -1000])
def test_a_file_that_was_cut_short_is_named(run, path, tmp_path, length):
    (tmp_path / "short.gguf").write_bytes(path.read_bytes()[:length])
    with pytest.raises(SystemExit, match=r"cannot run short\.gguf: it is not a whole GGUF file"):
        run("run_gguf.py", "short.gguf", "A")
