"""The statistics of each layer's inputs, from one pass in which only one block of the model is in memory."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch

import qcc
from qcc.models.checkpoint import Checkpoint
from qcc.torch import Choice, Statistics, observe


class _ReachedHead(Exception):
    """It ends the pass, since the logits of all the tokens would outweigh the model."""


def calibrate(
    checkpoint: Checkpoint,
    choices: Sequence[Choice],
    windows: torch.Tensor,
    found: Callable[[Choice, list[Statistics] | None], None],
) -> None:
    """Calls `found` once for each choice, as soon as the pass has left its block.

    All the windows go through as one batch, so each block is read once.
    """
    model = checkpoint.new_skeleton()
    waiting = {choice.names[0]: choice for choice in choices}

    @contextlib.contextmanager
    def running(names: list[str]) -> Iterator[None]:
        own = [waiting.pop(name) for name in names if name in waiting]
        with _loaded(model, checkpoint, names), observe(model, own) as statistics:
            yield
        for choice in own:
            found(choice, statistics.pop(choice.names[0], None))

    def at_head(name: str, x: torch.Tensor) -> NoReturn:
        if (choice := waiting.get(name)) and choice.statistic:
            statistics = Statistics(x.shape[-1], choice.statistic)
            statistics.add(x)
            found(waiting.pop(name), [statistics])
        raise _ReachedHead

    head = model.get_output_embeddings()  # type: ignore[no-untyped-call]
    for module, names in _blocks(model, "", set(model._no_split_modules or ())):
        if module is head:
            module.forward = functools.partial(at_head, names[0])
        else:
            _wrap(module, functools.partial(running, names))
    try:
        with torch.no_grad(), contextlib.suppress(_ReachedHead):
            model(input_ids=windows, use_cache=False)
    except (RuntimeError, TypeError, ValueError) as error:
        if isinstance(error, qcc.Error):
            raise
        raise qcc.Error(f"cannot run a {type(model).__name__} on the calibration text: {error}") from None
    for choice in waiting.values():
        found(choice, None)


def _blocks(
    module: torch.nn.Module, prefix: str, whole: set[str]
) -> Iterator[tuple[torch.nn.Module, list[str]]]:
    """Gives modules with the tensors to load for them. Within a `whole` one, a layer may read another's."""
    is_whole = type(module).__name__ in whole
    if names := [prefix + name for name in module.state_dict() if is_whole or "." not in name]:
        yield module, names
    if not is_whole:
        for name, child in module.named_children():
            yield from _blocks(child, f"{prefix}{name}.", whole)


def _wrap(module: torch.nn.Module, context: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
    forward = module.forward

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with context():
            return forward(*args, **kwargs)

    module.forward = wrapped


@contextlib.contextmanager
def _loaded(model: torch.nn.Module, checkpoint: Checkpoint, names: list[str]) -> Iterator[None]:
    places = [(model.get_submodule(owner), own) for owner, _, own in (name.rpartition(".") for name in names)]
    empty = [getattr(*place) for place in places]
    for name, place, meta in zip(names, places, empty, strict=True):
        tensor = checkpoint.read(name).to(meta.dtype)
        setattr(*place, torch.nn.Parameter(tensor, False) if isinstance(meta, torch.nn.Parameter) else tensor)
    yield
    for place, meta in zip(places, empty, strict=True):
        setattr(*place, meta)
