"""What to quantize a model to, and what a saved folder's config.json says of its formats."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from transformers.quantizers.auto import register_quantization_config
from transformers.utils.quantization_config import QuantizationConfigMixin

from qcc.ir.errors import ArgumentError
from qcc.torch import Format, find_format

METHOD = "qcc"
VERSION = 1


def folder_config(formats: Iterable[Format]) -> dict[str, Any]:
    """Gives the `quantization_config` of a folder whose weights have these formats."""
    described: dict[str, Any] = {}
    for format in {id(format): format for format in formats}.values():
        description = format.describe()
        if described.setdefault(format.name, description) != description:
            raise ArgumentError(f"the model has two different formats that are called {format.name}")
    return {"quant_method": METHOD, "version": VERSION, "formats": described}


@register_quantization_config(METHOD)
class QccConfig(QuantizationConfigMixin):
    """Makes `from_pretrained` quantize each weight as it is read. The arguments are those of `quantize_`."""

    quant_method = METHOD  # type: ignore[assignment]

    def __init__(self, format: Any, *, overrides: Mapping[str, Any] | None = None) -> None:
        self.format: Format | None = find_format(format)
        self.overrides = dict(overrides or {})
        self._stored = folder_config([self.format])

    @classmethod
    def from_dict(
        cls, config_dict: Mapping[str, Any], return_unused_kwargs: bool = False, **kwargs: Any
    ) -> Any:
        """Reads the config of a saved folder."""
        if (version := config_dict.get("version")) != VERSION:
            raise ArgumentError(
                f"the folder has version {version!r} of qcc's layout; this qcc reads {VERSION}"
            )
        if not isinstance(config_dict.get("formats"), dict):
            raise ArgumentError("the folder's quantization_config lacks its formats")
        config = cls.__new__(cls)
        config.format, config.overrides, config._stored = None, {}, dict(config_dict)
        return (config, kwargs) if return_unused_kwargs else config

    def stored_format(self, name: str) -> Format:
        description = self._stored["formats"].get(name)
        # A string would be taken for a path.
        if not isinstance(description, dict):
            raise ArgumentError(f"the folder's config does not describe the format {name!r}")
        return find_format(description)

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._stored)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.to_dict().items())

    def __deepcopy__(self, memo: object) -> Self:
        return copy.copy(self)  # copying a format would parse its program again
