"""Tiny models in place of real ones."""

from tests.transformers import test_gguf, tiny

tiny.folder("HuggingFaceTB/SmolLM2-135M-Instruct")
test_gguf.write("model.gguf")
