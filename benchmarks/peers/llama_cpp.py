"""llama.cpp's quantizer and decoder."""

import ctypes
import functools
import os
import subprocess
import tempfile
import weakref
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_void_p
from pathlib import Path

import numpy as np

from benchmarks import machine
from benchmarks.data import Array
from benchmarks.peers import ggml_build
from qcc.jit.toolchain import find_compiler


@functools.cache
def _load() -> ctypes.CDLL:
    libraries, sources = ggml_build.library_folder(False, "llama"), ggml_build.source_folder()
    flags = ["-O1", "-shared", "-fPIC", f"-I{sources}/include", f"-I{sources}/ggml/include"]
    links = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama", "-lggml-cpu", "-lggml-base"]
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), Path(folder) / "llama_cpp.so"
        subprocess.run([*find_compiler().command, *flags, source, "-o", built, *links], check=True)
        library = ctypes.CDLL(str(built))
    library.open_decoder.argtypes, library.open_decoder.restype = (c_char_p, c_int, c_int, c_bool), c_void_p
    library.feed.argtypes, library.feed.restype = (c_void_p, c_void_p, c_int, c_int), POINTER(c_float)
    library.close_decoder.argtypes = (c_void_p,)
    machine.loaded_versions["llama.cpp"] = f"of llama-cpp-python {ggml_build.RELEASE}"
    return library


def quantize(source: Path, result: Path, file_type: int) -> None:
    if _load().quantize(os.fsencode(source), os.fsencode(result), file_type):
        raise OSError(f"llama.cpp could not quantize {source}")


class Decoder:
    def __init__(self, path: Path, words: int, length: int, threads: int, has_flash_attention: bool) -> None:
        self._library, self._words = _load(), words
        self._handle = self._library.open_decoder(os.fsencode(path), length, threads, has_flash_attention)
        if not self._handle:
            raise OSError(f"llama.cpp could not load {path}")
        weakref.finalize(self, self._library.close_decoder, self._handle)

    def feed(self, tokens: Array, first: int) -> Array:
        """Gives the logits after int32 `tokens`, valid until the next call. At 0, a new sequence starts."""
        if not (logits := self._library.feed(self._handle, tokens.ctypes.data, len(tokens), first)):
            raise RuntimeError("llama.cpp could not decode the tokens")
        return np.ctypeslib.as_array(logits, (self._words,))

    def run(self, parts: list[Array]) -> Array:
        """Feeds a new sequence a part at a time, and gives the last logits."""
        first = 0
        for tokens in parts:
            logits = self.feed(tokens, first)
            first += len(tokens)
        return logits
