"""The peak of private memory while a quantized model is loaded, and run once."""

import os
import re
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.data import REAL_MODEL
from benchmarks.model import TRAINED, gguf_file
from benchmarks.processes import fresh_process, in_fresh_process
from benchmarks.results import Comparison, Entry, Outcome
from benchmarks.rows import Row, Setting

MOST_OVER_THE_FILE = 1.3
SECONDS_BETWEEN_SAMPLES = 0.0005


def _save(format: str, folder: str) -> Path:
    from transformers import AutoModelForCausalLM

    from qcc.transformers import QccConfig

    model = AutoModelForCausalLM.from_pretrained(REAL_MODEL, quantization_config=QccConfig(format))
    model.save_pretrained(folder)
    return Path(folder)


def _import() -> int:
    from transformers import LlamaForCausalLM  # noqa: F401

    import qcc.transformers  # noqa: F401

    return os.getpid()


def _load_and_run(path: Path) -> None:
    """Loads the model and calls it, so that no work can be put off until the call."""
    import torch

    from qcc.transformers import load

    with torch.no_grad():
        load(path)(torch.tensor([[1]]))


def _private_bytes(pid: int) -> int:
    """Pages of files do not count: processes share them, and the system can drop them."""
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(map(int, re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s*(\d+) kB", status))) << 10


def peak_while_loading(path: Path) -> int:
    """Samples another process's private memory, of which Linux keeps no peak."""
    with fresh_process({"GLIBC_TUNABLES": ""}) as process:
        pid = process.submit(_import).result()
        peak = before = _private_bytes(pid)
        loading = process.submit(_load_and_run, path)
        while not loading.done():
            peak = max(peak, _private_bytes(pid))
            time.sleep(SECONDS_BETWEEN_SAMPLES)
        loading.result()
    return peak - before


def _outcome(path: Path, weights: Path) -> Outcome:
    in_fresh_process(partial(_load_and_run, path), {})  # fills the cache of kernels
    size = Entry("the quantized file", weights.stat().st_size, agreement="exempt")
    return Outcome(
        Entry("qcc", peak_while_loading(path)), [Comparison(1 / MOST_OVER_THE_FILE, [size])], "bytes"
    )


def measure_folder(format: str, setting: Setting) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        path = in_fresh_process(partial(_save, format, folder), {})
        return _outcome(path, path / "model.safetensors")


def measure_gguf(file_type: str, setting: Setting) -> Outcome:
    path = gguf_file(TRAINED, file_type)
    return _outcome(path, path)


DESCRIPTION = (
    f"peak private bytes above the imports, while `qcc.transformers.load` opens {TRAINED.name} and it runs a "
    f"token, with its kernels cached. They may be {MOST_OVER_THE_FILE} times the file's."
)
_CASES = {name: partial(measure_folder, name) for name in ("q4_0", "q4_k", "q8_0")}
_CASES |= {f"{name}.gguf": partial(measure_gguf, name) for name in ("Q4_0", "Q4_K_M")}
ROWS = [Row(f"loading/{name}", DESCRIPTION, measure, only_threads=1) for name, measure in _CASES.items()]
