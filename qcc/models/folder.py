"""Writing the folder that `qcc.transformers` would save, a shard at a time."""

from __future__ import annotations

import copy
import json
import shutil
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

import qcc
from qcc.models.checkpoint import Checkpoint
from qcc.models.files import CONFIG, INDEX, WEIGHTS, companions
from qcc.torch import Format, plan
from qcc.transformers import folder_config, folder_tensors

LEAST_SHARD = 64 << 20


class FolderWriter:
    """It holds one shard in memory, so a shard is about as large as the source's largest tensor."""

    def __init__(
        self, folder: Path, checkpoint: Checkpoint, format: Format, overrides: Mapping[str, Format | None]
    ) -> None:
        self.report = plan(checkpoint.skeleton, format, overrides=overrides)
        self._folder = folder
        self._limit = max(LEAST_SHARD, *(2 * tensor.numel() for tensor in checkpoint.skeleton.parameters()))
        self._held: dict[str, torch.Tensor] = {}
        self._written: list[dict[str, int]] = []  # the bytes of each tensor of each shard

        folder.mkdir()
        config = copy.deepcopy(checkpoint.config)
        config.quantization_config = folder_config(choice.format for choice in self.report.taken)
        config.to_json_file(folder / CONFIG)
        for path in companions(checkpoint.folder):
            place = folder / path.relative_to(checkpoint.folder)
            place.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, place)

    @staticmethod
    def tensors_of(name: str, layer: torch.nn.Module) -> dict[str, torch.Tensor]:
        return folder_tensors(name, layer)

    def write(self, tensors: dict[str, torch.Tensor]) -> None:
        if self._held and sum(t.nbytes for t in (*self._held.values(), *tensors.values())) > self._limit:
            self._flush()
        self._held |= {key: tensor.contiguous() for key, tensor in tensors.items()}

    def finish(self) -> None:
        self._flush()
        count = len(self._written)
        places: dict[str, str] = {}
        for number, sizes in enumerate(self._written):
            name = f"model-{number + 1:05}-of-{count:05}.safetensors" if count > 1 else WEIGHTS
            (self._folder / str(number)).rename(self._folder / name)
            places |= dict.fromkeys(sizes, name)
        if count > 1:
            total = sum(sum(sizes.values()) for sizes in self._written)
            index = {"metadata": {"total_size": total}, "weight_map": places}
            (self._folder / INDEX).write_text(json.dumps(index, indent=2, sort_keys=True) + "\n", "utf-8")

    def _flush(self) -> None:
        path = self._folder / str(len(self._written))
        try:
            save_file(self._held, path, {"format": "pt"})
        except SafetensorError as error:
            raise qcc.Error(f"cannot write a shard: {error}") from None
        shutil.copymode(self._folder / CONFIG, path)  # safetensors ignores the umask
        self._written.append({key: tensor.nbytes for key, tensor in self._held.items()})
        self._held = {}
