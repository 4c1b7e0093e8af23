"""A tiny model in place of the real one."""

from tests.transformers import tiny

tiny.folder("HuggingFaceTB/SmolLM2-135M-Instruct")
