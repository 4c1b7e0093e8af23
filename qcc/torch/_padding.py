"""Keeping the padding of a batch out of a calibration.

A layer cannot tell which of its rows are padding, since models flatten and transpose them, and route them to
experts. So each sequence of a padded batch runs alone, without the positions that its mask hides.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from qcc.ir.errors import ArgumentError

Arguments = Mapping[str, Any]


def unpadded_calls(
    model: nn.Module, args: Sequence[Any], kwargs: Arguments
) -> Iterator[tuple[Sequence[Any], Arguments]]:
    """Gives the calls of the model that stand for this one. If it has no padding, that is itself."""
    inputs = _by_name(model, args, kwargs)
    if not (masks := _padding_masks(model, inputs)):
        yield args, kwargs
        return
    count = len(next(iter(masks.values())))
    batched = {name: value for name, value in inputs.items() if isinstance(value, Tensor) and value.ndim}
    for name, tensor in batched.items():
        if count > 1 and len(tensor) != count:
            raise ArgumentError(
                f"the calibration's padded batch cannot be split, since {name} has no row for each sequence; "
                "make each sequence a batch of its own"
            )
    for row in range(count):
        if all(mask[row].any() for mask in masks.values()):
            alone = {name: tensor[row : row + 1] for name, tensor in batched.items() if count > 1}
            kept = {name: inputs[name][row, mask[row].bool()][None] for name, mask in masks.items()}
            yield (), {**inputs, **alone, **kept}


def refuse_padding(model: nn.Module) -> RemovableHandle:
    """Makes a call with padding an error, until the handle is removed."""

    def check(module: nn.Module, args: Sequence[Any], kwargs: Arguments) -> None:
        if _padding_masks(module, _by_name(module, args, kwargs)):
            raise ArgumentError(
                "the calibration calls the model on a padded batch, whose padding would count as inputs; "
                "pass the batches themselves as calibration=, or call it on one sequence at a time"
            )

    return model.register_forward_pre_hook(check, with_kwargs=True)


def _by_name(model: nn.Module, args: Sequence[Any], kwargs: Arguments) -> Arguments:
    return {**dict(zip(inspect.signature(model.forward).parameters, args, strict=False)), **kwargs}


def _padding_masks(model: nn.Module, inputs: Arguments) -> dict[str, Tensor]:
    """Gives the mask of each input that has padding. The names are those of transformers."""
    has_decoder = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
    masks = {}
    for name, value in inputs.items():
        is_target = name.startswith("decoder_") or (name == "labels" and has_decoder)
        mask: Any = inputs.get("decoder_attention_mask" if is_target else "attention_mask")
        if _hides_positions(mask) and isinstance(value, Tensor) and value.shape[:2] == mask.shape:
            masks[name] = mask
    # A mask may fit no other input, as with Whisper, which attends to its padding.
    used = {id(mask) for name, mask in masks.items() if inputs[name] is not mask}
    return {name: mask for name, mask in masks.items() if id(mask) in used}


def _hides_positions(mask: object) -> bool:
    return isinstance(mask, Tensor) and mask.ndim == 2 and set(mask.flatten().tolist()) == {0, 1}
