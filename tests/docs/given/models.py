"""Tiny models in place of real ones."""

from tests.models import tiny

tiny.write_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
tiny.write_folder("checkpoint")
tiny.write_gguf("model.gguf")
