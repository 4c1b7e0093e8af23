"""What a float layer holds beside its weights, and how the layer that replaces it takes that over."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch.nn.modules.module import _WrappedHook
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import (
    SpectralNorm,
    SpectralNormLoadStateDictPreHook,
    SpectralNormStateDictHook,
)
from torch.nn.utils.weight_norm import WeightNorm

# These hooks work out `weight` or `bias` before each call, from tensors whose names have these endings.
_WEIGHT_HOOKS = {
    WeightNorm: ("g", "v"),
    SpectralNorm: ("orig", "u", "v"),
    BasePruningMethod: ("orig", "mask"),
}
_HOOK_TABLES = [name for name, value in vars(torch.nn.Module()).items() if "hooks" in name]
_REGISTRIES = ("_parameters", "_buffers", "_modules")


def hidden_change(layer: torch.nn.Module) -> str | None:
    """Tells how a layer may compute with something other than the weights that `current_weights` finds."""
    if "forward" in vars(layer):
        return "its forward has been replaced"
    sources = [source for hook in layer._forward_pre_hooks.values() for source in _sources(hook)]
    for name in ("weight", "bias"):
        is_explained = any(source.startswith(name) for source in sources)
        if vars(layer).get(name) is not None and layer._forward_pre_hooks and not is_explained:
            return f"its {name} is no parameter, so a hook may set it before each call"
    return None


def spent_names(layer: torch.nn.Module) -> set[str]:
    """Names the weight, the bias, and the tensors from which torch's hooks work those out."""
    return {
        "weight",
        "bias",
        *(name for hook in layer._forward_pre_hooks.values() for name in _sources(hook)),
    }


def current_weights(layer: torch.nn.Module) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Gives the weight and bias that the next call would use. The attributes may be those of the last."""
    twin: Any = layer
    if hooks := [hook for hook in layer._forward_pre_hooks.values() if _sources(hook)]:
        twin = copy.copy(layer)
        twin._buffers = copy.deepcopy(layer._buffers)  # spectral_norm updates its own
    with torch.no_grad():
        for hook in hooks:
            hook(twin, ())
    bias = getattr(twin, "bias", None)
    return twin.weight.detach(), None if bias is None else bias.detach()


def take_over(layer: torch.nn.Module, source: torch.nn.Module) -> None:
    """Gives `layer` the attributes and hooks of `source`, and the tensors and modules that it may use."""
    own, theirs = vars(layer), vars(source)
    spent = spent_names(source)
    for name in _HOOK_TABLES:
        # The table itself moves, since the handles that remove hooks refer to it.
        table = own[name] = theirs[name]
        kept = {key: _for(layer, hook) for key, hook in table.items() if not _serves_weights(hook)}
        if kept != table:
            theirs[name] = table.copy()
            table.clear()
            table.update(kept)
    layer.training = source.training
    layer._is_full_backward_hook = source._is_full_backward_hook
    if type(source) is not torch.nn.Linear or any(own[name] for name in _HOOK_TABLES):
        for registry in _REGISTRIES:
            own[registry].update({key: value for key, value in theirs[registry].items() if key not in spent})
        layer._non_persistent_buffers_set |= source._non_persistent_buffers_set - spent
    # What `source.compile()` made would go on calling the float layer.
    for name in theirs.keys() - own.keys() - spent - {"_compiled_call_impl"}:
        own[name] = theirs[name]


def _sources(hook: Any) -> list[str]:
    """Names the tensors from which one of torch's hooks works out the weight or the bias."""
    for kind, endings in _WEIGHT_HOOKS.items():
        if isinstance(hook, kind):
            name = getattr(hook, "_tensor_name" if kind is BasePruningMethod else "name")
            return [f"{name}_{ending}" for ending in endings if name in ("weight", "bias")]
    return []


def _serves_weights(hook: Any) -> bool:
    inner: Any = hook.hook if isinstance(hook, _WrappedHook) else hook
    saves_a_norm = isinstance(inner, SpectralNormStateDictHook | SpectralNormLoadStateDictPreHook)
    return bool(_sources(inner.fn if saves_a_norm else inner))


def _for(layer: torch.nn.Module, hook: Any) -> Any:
    """Points a hook that remembers its module at the new one."""
    return _WrappedHook(hook.hook, layer) if isinstance(hook, _WrappedHook) and hook.with_module else hook
