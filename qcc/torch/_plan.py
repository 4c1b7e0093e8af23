"""Choosing a format for each of a model's matrices. It reads only shapes, so a skeleton will do."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from torch import nn

from qcc.ir.errors import ArgumentError
from qcc.torch._catalog import FALLBACKS, FormatLike, find_format
from qcc.torch._formats import Format, has_separate_rows, nbytes_of
from qcc.torch._hooks import spent_names
from qcc.torch._places import Place, places_in
from qcc.torch._report import Choice, Report

# Errors in the output head and the embeddings harm a model far more than those in other layers.
_TABLE_FORMAT = "q8_0"
# These heads of transformers' models are small, and often new and yet to be trained.
_TASK_HEADS = ("classifier", "score", "qa_outputs")
IS_TASK_HEAD = "it is a task's head, which tuning trains whole"


def plan(
    model: nn.Module,
    format: FormatLike,
    *,
    only: Callable[[str, nn.Module], bool] | None = None,
    overrides: Mapping[str, FormatLike | None] | None = None,
    fallbacks: Sequence[FormatLike] = FALLBACKS,
) -> Report:
    """Tells what `quantize_` would do with the same arguments, and changes nothing."""
    if not isinstance(model, nn.Module):
        raise ArgumentError(f"quantize_ takes a torch.nn.Module, not {type(model).__name__}")
    usual, places = find_format(format), list(places_in(model))
    if any(not place.module_name and not place.is_experts for place in places):
        raise ArgumentError("a lone layer cannot be replaced in place; wrap it in torch.nn.Sequential")
    named = _read_overrides(overrides or {}, places)
    heads = _heads(model)
    left = {place.name: reason for place in places if (reason := _reason_to_leave(place, only, named))}
    left = {name: IS_TASK_HEAD for name in _task_heads(model, places) if name not in named} | left
    owners: dict[int, list[str]] = {}
    parameters = [
        (name, parameter)
        for name, parameter in model.named_parameters(remove_duplicate=False)
        if not nn.parameter.is_lazy(parameter)
    ]
    for name, parameter in parameters:
        owners.setdefault(id(parameter), []).append(name)

    taken: list[Choice] = []
    spent: set[str] = set()
    for group in _tied_groups(place for place in places if place.name not in left):
        names = [place.name for place in group]
        if others := [name for name in owners.get(id(group[0].tensor), ()) if name not in names]:
            # Since the floats stay, an encoded table would only add to the size.
            left |= {place.name: f"it is tied to {others[0]}" for place in group if place.is_embedding}
            group = [place for place in group if not place.is_embedding]
        if not group:
            continue
        is_sensitive = any(place.is_embedding or place.module in heads for place in group)
        wanted = _override(group, named) or (find_format(_TABLE_FORMAT) if is_sensitive else usual)
        if choice := _choose(group, wanted, fallbacks):
            taken.append(choice)
            spent.update(*map(_replaced_parameters, group))
        else:
            left |= {place.name: f"{wanted.name} does not fit its shape" for place in group}

    staying = {id(each): (name, each) for name, each in parameters if name not in spent}.values()
    for name, parameter in staying:
        if sum(size > 1 for size in parameter.shape) > 1:
            left.setdefault(name, "no layer that qcc replaces has it")
    return Report(taken, left, sum(parameter.nbytes for _, parameter in staying))


def _read_overrides(
    overrides: Mapping[str, FormatLike | None], places: Sequence[Place]
) -> dict[str, Format | None]:
    """Gives each place the format of the first pattern that matches a run of the words in its name."""
    named: dict[str, Format | None] = {}
    for pattern, wanted in overrides.items():
        names = [place.name for place in places if fnmatchcase(f".{place.name}.", f"*.{pattern}.*")]
        if not names:
            raise ArgumentError(f"the pattern {pattern!r} matches no layer of the model")
        named = dict.fromkeys(names, None if wanted is None else find_format(wanted)) | named
    return named


def _reason_to_leave(
    place: Place, only: Callable[[str, nn.Module], bool] | None, named: Mapping[str, Format | None]
) -> str | None:
    if place.name in named and named[place.name] is None:
        return "it is to stay in floats"
    return place.refusal() or (
        "it is not chosen" if only and not only(place.module_name, place.module) else None
    )


def _heads(model: nn.Module) -> list[object]:
    heads: list[object] = []
    for name, module in model.named_modules():
        heads += [module] * (name.rpartition(".")[2] == "lm_head")
        with contextlib.suppress(AttributeError, NotImplementedError):
            heads.append(module.get_output_embeddings())
    return heads


def _task_heads(model: nn.Module, places: Sequence[Place]) -> list[str]:
    owners = [name for name, module in model.named_modules() if hasattr(type(module), "base_model_prefix")]
    starts = tuple(f"{owner}.{head}.".lstrip(".") for owner in owners for head in _TASK_HEADS)
    return [place.name for place in places if place.name.startswith(starts)]


def _tied_groups(places: Iterable[Place]) -> list[list[Place]]:
    """Groups the places that have one matrix, with embeddings first."""
    groups: dict[object, list[Place]] = {}
    for place in places:
        groups.setdefault((id(place.tensor), place.is_transposed), []).append(place)
    return [sorted(group, key=lambda place: not place.is_embedding) for group in groups.values()]


def _override(group: Sequence[Place], named: Mapping[str, Format | None]) -> Format | None:
    formats = {format.name: format for place in group if (format := named.get(place.name))}
    if len(formats) > 1:
        names = " and ".join(place.name for place in group)
        raise ArgumentError(f"{names} are tied, so they cannot be in {' and '.join(formats)}")
    return next(iter(formats.values()), None)


def _choose(group: Sequence[Place], wanted: Format, fallbacks: Sequence[FormatLike]) -> Choice | None:
    """Takes the wanted format, or else the first that fits of the fallbacks with no fewer bits."""
    if not wanted.encoder:
        raise ArgumentError(f"{wanted.name} has no encoder")
    first = group[0]
    count, rows, columns = first.shape
    wider = (each for each in map(find_format, fallbacks) if each.bits >= min(wanted.bits, 8))
    format: Format | None = wanted
    while format:
        with contextlib.suppress(ArgumentError):
            layouts = format.layouts(rows, columns, first.tensor.dtype)
            if not first.is_embedding or has_separate_rows(layouts, rows):
                names, nbytes = tuple(place.name for place in group), count * nbytes_of(layouts)
                return Choice(
                    names, format, wanted, first.shape, nbytes, first.tensor.nbytes, first.is_embedding
                )
        format = next(wider, None)
    return None


def _replaced_parameters(place: Place) -> list[str]:
    if place.is_experts:
        return [place.name]
    return [f"{place.module_name}.{name}" for name in spent_names(place.module) if name.startswith("weight")]
