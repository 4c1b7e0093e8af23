"""A folder with the model's name is found before the hub is asked."""

from tests.models import tiny

tiny.write_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
