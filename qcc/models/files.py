"""The files of a model: finding them, and making an output appear whole or not at all."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from huggingface_hub import snapshot_download

import qcc
from qcc.models.errors import reading

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
_ADAPTER = "adapter_config.json"
# What goes with the weights: settings, the tokenizer, chat templates, the licence, and the modules of
# sentence-transformers.
_BESIDE = ("*.json", "*.txt", "*.model", "*.tiktoken", "*.spm", "*.jinja", "*.md", "LICENSE*", "NOTICE*")
_FOLDERS = ("additional_chat_templates/*", "[0-9]_*/*")
# These describe the source's weights, and would be untrue of others.
_OF_WEIGHTS = (CONFIG, "*.index.json", "*quant*config.json")


def find_folder(model: str) -> Path:
    """Gives the folder of that name, or else downloads the hub's model of that name."""
    path = Path(os.path.expanduser(model))
    if path.is_dir():
        if not (path / CONFIG).is_file():
            raise qcc.ArgumentError(f"{model} has no {CONFIG}, so it is not a transformers model")
        if (path / _ADAPTER).exists():
            raise qcc.ArgumentError(f"{model} has an adapter, in {_ADAPTER}; merge it into the weights first")
        return path.resolve()
    if path.exists():
        raise qcc.ArgumentError(f"{model} is a file; name a folder with a {CONFIG}, or a model on the hub")
    if model.startswith((".", "/", "~")) or model.count("/") > 1:
        raise qcc.ArgumentError(f"there is no folder {model}")
    with reading(f"{model}, which is no folder, from the hub"):
        wanted = [*_BESIDE, *_FOLDERS]
        folder = Path(snapshot_download(model, allow_patterns=wanted))
        return Path(
            snapshot_download(model, allow_patterns=[*wanted, *set(read_index(folder).values()), WEIGHTS])
        )


def read_index(folder: Path) -> dict[str, str]:
    """Gives each tensor's shard. Like transformers, it ignores an index beside a single file."""
    if (folder / WEIGHTS).exists() or not (folder / INDEX).exists():
        return {}
    with reading(folder / INDEX):
        shards: dict[str, str] = json.loads((folder / INDEX).read_bytes())["weight_map"]
        for shard in map(PurePosixPath, shards.values()):
            if shard.is_absolute() or ".." in shard.parts:
                raise ValueError(f"it names {shard}, which is outside its folder")
    return shards


def companions(folder: Path) -> Iterator[Path]:
    """Gives the files that a quantized copy of the model needs as they are."""
    for path in sorted({path for pattern in (*_BESIDE, *_FOLDERS) for path in folder.glob(pattern)}):
        of_weights = path.parent == folder and any(fnmatchcase(path.name, each) for each in _OF_WEIGHTS)
        if path.is_file() and not of_weights:
            yield path


@contextmanager
def drafting(output: Path) -> Iterator[Path]:
    """Gives a path to write to, which becomes `output` if the block ends without an error."""
    place = Path(os.path.realpath(output))
    with tempfile.TemporaryDirectory(prefix=".qcc-", dir=_nearest_parent(place)) as scratch:
        draft = Path(scratch, "draft")
        yield draft
        check_is_free(output)  # hours may have passed
        place.parent.mkdir(parents=True, exist_ok=True)
        draft.rename(place)


def check_is_free(output: Path) -> None:
    """Fails if `output` exists. Even an empty folder has its own permissions, or is a mount point."""
    place = Path(os.path.realpath(output))
    if output.is_symlink() or place.exists():
        raise qcc.ArgumentError(f"{output} exists already")
    if not (parent := _nearest_parent(place)).is_dir() or not os.access(parent, os.W_OK):
        raise qcc.ArgumentError(f"cannot write {output}, since {parent} is no folder that takes new files")


def _nearest_parent(path: Path) -> Path:
    return next(parent for parent in path.parents if parent.exists())


def is_gguf(path: Path) -> bool:
    return path.suffix.lower() == ".gguf"


def size_on_disk(model: Path) -> int:
    """Counts the bytes of a GGUF file, or of a folder's weights."""
    if not model.is_dir():
        return model.stat().st_size
    return sum((model / name).stat().st_size for name in set(read_index(model).values()) or [WEIGHTS])
