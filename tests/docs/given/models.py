"""Tiny models in place of real ones."""

import shutil

from qcc.models.text import SAMPLE
from tests.models import tiny

tiny.write_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
tiny.write_gguf("model.gguf")
shutil.copy(SAMPLE, "sample.txt")
