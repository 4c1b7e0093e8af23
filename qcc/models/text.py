"""A text file as a batch of tokens."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

import qcc
from qcc.models.checkpoint import Checkpoint
from qcc.models.errors import reading

SAMPLE = Path(__file__).with_name("alice.txt")  # Lewis Carroll, 1865; in the public domain
_WINDOW = 512
_LONGEST_TOKEN = 64  # in characters, on average; it spares tokenizing the rest of a huge file


def load_tokenizer(folder: Path) -> Any:
    with reading(f"the tokenizer in {folder}"):
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # Given no files, transformers makes a tokenizer of special tokens alone.
    if tokenizer.get_vocab().keys() <= tokenizer.get_added_vocab().keys():
        raise qcc.ArgumentError(f"{folder} has no tokenizer")
    return tokenizer


def _read_start(path: Path, tokens: int) -> str:
    """Gives enough of the file's start for that many tokens."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(min(_LONGEST_TOKEN * tokens, 1 << 30))
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise qcc.ArgumentError(f"{path} is not UTF-8 text")
    return text


def windows_of(path: Path, tokens: int, checkpoint: Checkpoint) -> torch.Tensor:
    """Cuts the file's first `tokens` tokens into rows of one length. Each starts as the model's texts do."""
    model, folder = checkpoint.skeleton, checkpoint.folder
    if model.main_input_name != "input_ids" or model.config.is_encoder_decoder:
        raise qcc.ArgumentError(f"a {type(model).__name__} does not run on a text alone")
    text, tokenizer = _read_start(path, tokens), load_tokenizer(folder)
    config = model.config.get_text_config(decoder=True)
    ids = tokenizer.encode(text, add_special_tokens=False, verbose=False)[:tokens]
    if len(ids) < 2:
        raise qcc.ArgumentError(f"{path} has fewer than two tokens")
    if max(ids) >= config.vocab_size:
        raise qcc.ArgumentError(f"the tokenizer in {folder} has tokens that the model lacks")
    start = [
        token
        for token in tokenizer.encode("")[:1]
        if token in (tokenizer.bos_token_id, tokenizer.cls_token_id)
    ]
    room = min(_WINDOW, getattr(config, "max_position_embeddings", None) or _WINDOW) - len(start)
    count = -(-len(ids) // room)
    length = len(ids) // count
    return torch.tensor([start + ids[row * length : (row + 1) * length] for row in range(count)])
