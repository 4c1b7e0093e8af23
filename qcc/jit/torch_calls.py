"""Calls on torch's tensors. A kernel reads and writes raw memory, so torch has to be told what it did.

Kernels have no gradients. Asking for one is an error, but only once a backward pass really runs.
This module imports torch, so the rest of qcc imports it only after it has met a tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import _is_functional_tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch._C._autograd import CreationMeta, _get_creation_meta
from torch._compile import _disable_dynamo
from torch._functorch.pyfunctorch import FunctionalizeInterpreter, retrieve_current_functorch_interpreter
from torch._subclasses.functional_tensor import FunctorchFunctionalizeAPI
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves, tree_map_only

from qcc.ir.errors import ArgumentError

Run = Callable[[tuple[Any, ...], dict[str, Any]], Any]

# Autograd compares versions to notice that a tensor which it saved has been written since.
count_writes = torch._C._increment_version


def are_plain(tensors: Iterable[torch.Tensor]) -> bool:
    """Tells whether the tensors are just their memory, so that a call need only count its writes."""
    for tensor in tensors:
        if tensor.is_neg() or _is_functional_tensor(tensor) or (tensor.requires_grad and is_grad_enabled()):
            return False
    # A transform, a dispatch mode, a tracer or forward-mode autograd has to see the call.
    return not (
        _are_functorch_transforms_active()
        or _len_torch_dispatch_stack()
        or _is_tracing()
        or forward_ad._current_level >= 0
    )


def is_recorded() -> bool:
    """Tells whether a graph is being traced from the calls that torch sees."""
    return _is_tracing() or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def tensors_in(values: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def call(name: str, run: Run, args: tuple[Any, ...], kwargs: dict[str, Any], outputs: object) -> Any:
    """Calls `run` as torch would call one of its own operators. `outputs` are the arguments it writes."""
    if torch.compiler.is_dynamo_compiling():
        return _call_outside_graph(name, run, args, kwargs, outputs)
    if is_recorded():
        raise ArgumentError("torch is tracing, and cannot see this call; wrap the op in qcc.torch.custom_op")
    written = tensors_in(outputs)
    if _are_functorch_transforms_active():
        return _call_below_transform(name, run, args, kwargs, written)
    sources = _sources_of_gradients(name, tensors_in((args, kwargs)), written)
    with torch.no_grad():
        results = run(args, kwargs)
    count_writes(written)
    _record(name, sources, results, written)
    return results


# `torch.compile` must not trace a call's work on raw memory. This wrapper imports it only when first called.
_call_outside_graph: Callable[..., Any] = _disable_dynamo(call)


def _call_below_transform(
    name: str, run: Run, args: tuple[Any, ...], kwargs: dict[str, Any], written: list[torch.Tensor]
) -> Any:
    """Unwraps the tensors of `torch.func.functionalize`. Those of other transforms stay, and are refused."""
    transform = retrieve_current_functorch_interpreter()
    if not isinstance(transform, FunctionalizeInterpreter):
        with transform.lower():
            return call(name, run, args, kwargs, written)
    wrappers: Any = FunctorchFunctionalizeAPI(transform)
    inner = {id(tensor): wrappers.unwrap_tensors(tensor) for tensor in tensors_in((args, kwargs))}
    with transform.lower():
        inner |= {id(tensor): inner[id(tensor)].clone() for tensor in written}
        args, kwargs = tree_map_only(torch.Tensor, lambda tensor: inner[id(tensor)], (args, kwargs))
        results = call(name, run, args, kwargs, [inner[id(tensor)] for tensor in written])
    outer = {id(inner[id(tensor)]): tensor.copy_(inner[id(tensor)]) for tensor in written}
    return tree_map_only(
        torch.Tensor, lambda new: outer[id(new)] if id(new) in outer else wrappers.wrap_tensors(new), results
    )


def refuse_gradients(library: torch.library.Library, overload: Any, name: str) -> None:
    """Gives a custom op its autograd kernel. Torch's own way has none for an op that writes an argument."""
    parameters = overload._schema.arguments

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
        written = tensors_in([given.get(each.name) for each in parameters if each.is_write])
        sources = _sources_of_gradients(name, tensors_in(given), written)
        with torch.no_grad(), torch._C._AutoDispatchBelowAutograd():
            results = overload.redispatch(keys & torch._C._after_autograd_keyset, *args, **kwargs)
        _record(name, sources, results, written)
        return results

    library.impl(overload, kernel, "AutogradCPU", with_keyset=True)


def _sources_of_gradients(
    name: str, arguments: Sequence[torch.Tensor], written: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """Finds the arguments that a backward pass would reach. Refuses what cannot wait for one."""
    sources = [tensor for tensor in arguments if tensor.requires_grad and is_grad_enabled()]
    has_tangent = forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]
        for tensor in arguments
    )
    if has_tangent or (sources and _are_functorch_transforms_active()):
        raise _no_gradient(name)
    for tensor in written:
        if any(source is not tensor for source in sources) and not _can_take_history(tensor):
            raise RuntimeError(
                f"{name} would write a leaf that requires a gradient, or a view that autograd cannot update, "
                "from a tensor that requires a gradient; call it under torch.no_grad()"
            )
    return sources


def _can_take_history(tensor: torch.Tensor) -> bool:
    """Follows torch's rules for its own operators that work in place."""
    base = tensor._base
    if base is not None and tensor.is_floating_point() and _get_creation_meta(tensor) != CreationMeta.DEFAULT:
        return False
    return not any(each is not None and each.requires_grad and each.is_leaf for each in (tensor, base))


def _record(name: str, sources: list[torch.Tensor], results: object, written: list[torch.Tensor]) -> None:
    """Makes each float that the call wrote depend on `sources`, through a node that refuses to run."""
    if sources:
        for tensor in {id(tensor): tensor for tensor in (*tensors_in(results), *written)}.values():
            if tensor.is_floating_point() and not tensor.is_inference() and _can_take_history(tensor):
                _Kernel.apply(tensor, name, *(source for source in sources if source is not tensor))  # type: ignore[no-untyped-call]


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, written: torch.Tensor, name: str, *sources: torch.Tensor) -> torch.Tensor:
        ctx.kernel_name = name
        ctx.kinds = [(written.shape, written.dtype), None, *((each.shape, each.dtype) for each in sources)]
        ctx.mark_dirty(written)
        return written

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return tuple(
            _refuse(gradient, *kind, ctx.kernel_name) if is_needed else None
            for kind, is_needed in zip(ctx.kinds, ctx.needs_input_grad, strict=True)
        )


def _no_gradient(name: str) -> RuntimeError:
    return RuntimeError(f"{name} is a qcc kernel, and has no gradient; detach its inputs")


# An op of its own, since `torch.compile` traces the backward pass whenever an input requires a gradient.
@torch.library.custom_op("qcc::refuse_gradient", mutates_args=())
def _refuse(gradient: torch.Tensor, shape: list[int], dtype: torch.dtype, name: str) -> torch.Tensor:
    raise _no_gradient(name)


@_refuse.register_fake
def _(gradient: torch.Tensor, shape: list[int], dtype: torch.dtype, name: str) -> torch.Tensor:
    return gradient.new_empty(shape, dtype=dtype)
