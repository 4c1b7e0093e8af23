"""`qcc quantize --calibration` beside `llama-quantize --imatrix`, as `llama-perplexity` judges them.

llama.cpp's programs must be on the PATH. Its own mix of types is kept, and qcc is given the same.
"""

import hashlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.data import REAL_MODEL, SAMPLE_TEXT
from benchmarks.model import TRAINED, download, gguf_file
from benchmarks.peers import ggml_build
from benchmarks.results import Comparison, Entry, Outcome
from benchmarks.rows import Row, Setting

MIXES = ("Q4_0", "IQ4_NL", "Q4_K_M")
FACTOR = 1 / 0.9
CALIBRATION_TOKENS, CALIBRATION_WINDOW, SCORED_WINDOW = 8192, 512, 256
_LAYERS = {
    **{f"attn_{name}": f"self_attn.{name[0]}_proj" for name in ("q", "k", "v", "output")},
    **{f"ffn_{name}": f"mlp.{name}_proj" for name in ("gate", "up", "down")},
}


def texts() -> tuple[str, dict[str, str]]:
    """Gives the text to calibrate with, and those to score. They have no paragraph in common."""
    from pydoc_data.topics import topics

    paragraphs = (" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n"))
    prose = [each for each in dict.fromkeys(paragraphs) if len(each) > 200]
    first, second = "\n\n".join(prose[: len(prose) // 2]), "\n\n".join(prose[len(prose) // 2 :])
    # llama-perplexity scores only the second half of each window, and the copy's windows fall elsewhere.
    return first, {"Python's reference": second[:10000], "a novel": SAMPLE_TEXT.read_text("utf-8") * 2}


def _run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise ChildProcessError(f"{command[0]} failed: {done.stderr[-500:]}")
    return done.stdout + done.stderr


def _kept(name: str, text: str, make: Callable[[Path], object]) -> Path:
    """Gives a file that llama.cpp makes from a text, which is made once for each release of it."""
    release = re.findall(r"version.*", _run("llama-perplexity", "--version"))
    digest = hashlib.sha256(f"{release}{text}".encode()).hexdigest()[:12]
    path = ggml_build.package_folder() / f"{digest}-{name}"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
            make(Path(drafts, name))
            Path(drafts, name).rename(path)
    return path


def _text_file(text: str) -> Path:
    return _kept("text.txt", text, lambda path: path.write_text(text, "utf-8"))


def divergence(model: Path, text: str, threads: int) -> float:
    """Gives the mean KL divergence from the F16 model."""
    options = "-f", _text_file(text), "-c", SCORED_WINDOW, "-t", threads, "--kl-divergence-base"
    exact = gguf_file(TRAINED, "F16")
    base = _kept(f"logits-{SCORED_WINDOW}", text, partial(_run, "llama-perplexity", "-m", exact, *options))
    report = _run("llama-perplexity", "-m", model, *options, base, "--kl-divergence")
    return float(re.findall(r"Mean +KLD: +([\d.]+)", report)[0])


def _types(path: Path) -> dict[str, str]:
    import gguf

    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}


def _layer_options(types: dict[str, str]) -> Iterator[str]:
    yield f"--layer=embed_tokens={types['token_embd.weight']}"
    for layer in range(TRAINED.depth):
        for theirs, ours in _LAYERS.items():
            yield f"--layer=layers.{layer}.{ours}={types[f'blk.{layer}.{theirs}.weight']}"


def quantize_both(mix: str, text: str, folder: Path, threads: int) -> tuple[Path, Path]:
    """Gives qcc's file and llama.cpp's."""
    exact, ours, theirs = gguf_file(TRAINED, "F16"), folder / "qcc.gguf", folder / "llama.gguf"
    chunks = CALIBRATION_TOKENS // CALIBRATION_WINDOW
    options = "-f", _text_file(text), "-c", CALIBRATION_WINDOW, "--chunks", chunks, "-t", threads, "--no-ppl"
    importance = _kept(
        f"imatrix-{chunks}.gguf", text, partial(_run, "llama-imatrix", "-m", exact, *options, "-o")
    )
    _run("llama-quantize", "--imatrix", importance, exact, theirs, mix, threads)

    command = sys.executable, "-m", "qcc", "quantize", download(REAL_MODEL), mix.removesuffix("_M")
    calibration = "--calibration", _text_file(text), "--calibration-tokens", CALIBRATION_TOKENS
    _run(*command, "-o", ours, *calibration, *_layer_options(_types(theirs)))
    assert _types(ours) == _types(theirs), "the two files differ in their types"
    return ours, theirs


def measure(mix: str, setting: Setting) -> Outcome:
    """Gives the divergences on the text where qcc compares worse."""
    calibration, scored = texts()
    with tempfile.TemporaryDirectory() as folder:
        files = quantize_both(mix, calibration, Path(folder), setting.threads)
        pairs = {
            name: [divergence(file, text, setting.threads) for file in files] for name, text in scored.items()
        }
    name = max(pairs, key=lambda name: pairs[name][0] / pairs[name][1])
    peer = Entry(f"llama-quantize, on {name}", pairs[name][1], agreement="exempt")
    return Outcome(Entry("qcc", pairs[name][0]), [Comparison(FACTOR, [peer])], unit="error")


DESCRIPTION = (
    "the mean KL divergence of SmolLM2 from its F16 file, where 1% is 0.01 nats, by `llama-perplexity`. Both "
    "sides calibrate on 8,192 tokens of Python's reference, and use the types that llama.cpp chooses. Of two "
    "other texts, more of the reference and a novel, the row shows the one where qcc compares worse."
)
ROWS = [Row(f"calibrated_gguf/{mix}", DESCRIPTION, partial(measure, mix), only_threads=1) for mix in MIXES]
