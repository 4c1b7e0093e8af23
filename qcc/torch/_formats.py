"""A weight format as ops: a linear layer that takes encoded tensors, their encoder, and their decoder."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import torch

from qcc.ir.errors import ArgumentError, BoundsError
from qcc.jit.operator import BoundOperator
from qcc.torch._programs import store_op
from qcc.torch._shapes import AnyOperator, empty_results
from qcc.torch._statistics import STATISTICS, Statistics

if TYPE_CHECKING:
    from qcc.frontend import ParameterDeclaration

Layouts = Mapping[str, tuple[torch.Size, torch.dtype]]

DESCRIPTION_VERSION = 1
ROLES = ("linear", "encoder", "decoder", "calibrated")
_FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
_ROOMY_SHAPE = 128, 256 * 3 * 5  # which whole blocks of any usual size fill


class UnencodableError(ArgumentError):
    """The format fits the weights' shape, but cannot hold their values."""


class Format:
    """The ops of one format.

    `linear` takes activations `[*M, K]`, the encoded tensors, which `parts` names, and perhaps a `bias`.
    `encoder` makes those tensors from weights `[N, K]`, and `decoder` undoes that. `calibrated` is an encoder
    that takes statistics, if `encoder` itself is not the one to use with them.
    """

    def __init__(
        self,
        name: str,
        linear: AnyOperator,
        encoder: AnyOperator | None = None,
        decoder: AnyOperator | None = None,
        calibrated: AnyOperator | None = None,
        parts: Sequence[str] | None = None,
    ) -> None:
        self.name, self.linear, self.encoder, self.decoder = name, linear, encoder, decoder
        self.calibrated = calibrated or (encoder if encoder and _statistics_of(encoder) else None)
        others = linear._signature.parameters[1:]
        if encoder:
            _check_pair(encoder, linear)
            others = others[: len(encoder._signature.results)]
        self.parts = tuple(parts or (name for name in others if name != "bias"))
        bias = next((param for param in _parameters(linear) if param.name == "bias"), None)
        # Without a dtype here, torch has to add the bias.
        self.bias_dtype = _dtype(linear, bias, torch.float32) if bias else None
        self.needs_bias = bias is not None and not bias.has_default
        self._layouts: dict[tuple[int, int, torch.dtype], Layouts] = {}

    @property
    def statistic(self) -> str | None:
        """The statistic that calibration has to gather for this format."""
        return next(iter(_statistics_of(self.calibrated)), None) if self.calibrated else None

    @property
    def needs_statistics(self) -> bool:
        return self.encoder is not None and bool(_statistics_of(self.encoder, required=True))

    @functools.cached_property
    def bits(self) -> float:
        """The bits of a weight in a large matrix. If that is not known, it is taken to be 8."""
        if not self.fits(*_ROOMY_SHAPE):
            return 8
        return round(8 * nbytes_of(self.layouts(*_ROOMY_SHAPE)) / math.prod(_ROOMY_SHAPE), 3)

    def layouts(self, rows: int, columns: int, dtype: torch.dtype = torch.float32) -> Layouts:
        """Gives the shape and dtype of each encoded tensor, or raises why the format does not fit."""
        if (rows, columns, dtype) not in self._layouts:
            encoder = self._encoder()
            results = _predict(encoder, (rows, columns), dtype, {})
            parts = dict(zip(self.parts, results, strict=True))
            _predict(self.linear, (1, columns), dtype, parts)
            self._layouts[rows, columns, dtype] = layouts_of(parts)
        return self._layouts[rows, columns, dtype]

    def fits(self, rows: int, columns: int) -> bool:
        try:
            self.layouts(rows, columns)
        except ArgumentError:
            return False
        return True

    def encode(self, weight: torch.Tensor, statistics: Statistics | None = None) -> dict[str, torch.Tensor]:
        """Encodes `weight[N, K]`, with the statistics of its inputs if the format takes any."""
        encoder, arguments = self._encoder(), {}
        if self.calibrated and (self.needs_statistics or (statistics and not statistics.is_empty)):
            statistics = statistics or Statistics(weight.shape[1], self.statistic)
            if not statistics.importance().isfinite().all():
                raise UnencodableError("its inputs in the calibration are not finite")
            encoder = self.calibrated
            arguments = {name: statistics.argument(name) for name in _statistics_of(encoder)}
        weight = weight.detach().to(activation_dtype(encoder, weight.dtype)).contiguous()
        if weight.numel() and not torch.stack(weight.aminmax()).isfinite().all():
            raise UnencodableError(f"{self.name} cannot hold its weights, which are not all finite")
        try:
            results = encoder(weight, **arguments)
        except BoundsError as error:
            raise UnencodableError(f"{self.name} cannot hold its weights ({error})") from None
        # Clones, since a large result only borrows its memory.
        clones = [result.clone() for result in (results if isinstance(results, tuple) else (results,))]
        return dict(zip(self.parts, clones, strict=True))

    def decode(self, parts: Sequence[torch.Tensor], columns: int) -> torch.Tensor:
        """Gives the weights `[N, K]` in float32."""
        if not self.decoder:
            return self.decode_packed(self.pack(parts, torch.float32), columns)
        weights: torch.Tensor = self.decoder(*parts)
        return weights.float()

    def decode_packed(self, packed: BoundOperator, columns: int) -> torch.Tensor:
        """Gives the weights as the layer's results for the rows of an identity matrix."""
        dtype = activation_dtype(packed, torch.float32)
        identity = torch.eye(columns, dtype=dtype, device="cpu")
        weights = self.apply(self.complete(packed, dtype), identity, None)
        return weights.T.float().contiguous()

    def pack(self, parts: Sequence[torch.Tensor], dtype: torch.dtype) -> BoundOperator:
        """Binds the weights, for activations of `dtype` and of float32, which holds those of any other."""
        types = _activation_types(self.linear, dtype) if dtype is torch.float32 else {}
        return self.linear.bind(**dict(zip(self.parts, parts, strict=True)), **types)

    def complete(self, packed: BoundOperator, dtype: torch.dtype) -> BoundOperator:
        """Gives the layer for activations of `dtype`."""
        return packed.bind(**_activation_types(packed, dtype))

    def apply(self, op: BoundOperator, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        """Calls a complete layer. It takes a `bias` only if the format has a `bias_dtype`."""
        if bias is None and self.needs_bias:
            [result] = empty_results(op, {_parameters(op)[0].name: x})
            bias = torch.full(result.shape[-1:], -0.0, device="cpu")
        x = x.contiguous()  # or the op might check it the slow way, and copy it, in each call
        y: torch.Tensor = op(x) if bias is None else op(x, bias=bias.to(self.bias_dtype))
        return y

    def describe(self) -> dict[str, Any]:
        """Gives plain data from which `find_format` makes this format again, on any machine."""
        programs: list[list[str]] = []
        ops = {role: store_op(op, programs) for role in ROLES if (op := getattr(self, role))}
        described = {"version": DESCRIPTION_VERSION, "name": self.name, "parts": list(self.parts)}
        return described | {"ops": ops, "programs": programs}

    def _encoder(self) -> AnyOperator:
        if not self.encoder:
            raise ArgumentError(f"{self.name} has no encoder")
        return self.encoder

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<qcc format {self.name}>"


def layouts_of(parts: Mapping[str, torch.Tensor]) -> Layouts:
    return {part: (tensor.shape, tensor.dtype) for part, tensor in parts.items()}


def nbytes_of(layouts: Layouts) -> int:
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in layouts.values())


def has_separate_rows(layouts: Layouts, rows: int) -> bool:
    """Tells whether each tensor is a scalar or has an axis of rows, so that rows can be decoded alone."""
    return all(shape[:1] in ((), (rows,)) for shape, _ in layouts.values())


def activation_dtype(op: AnyOperator, wanted: torch.dtype) -> torch.dtype:
    """Gives the dtype to pass as an op's first argument."""
    return _dtype(op, _parameters(op)[0], wanted)


def result_dtype(linear: AnyOperator) -> torch.dtype | None:
    """Gives the dtype of a layer's result, if its type is fixed as a float that torch computes with."""
    name = linear._signature.declaration.results[0].type_name
    return _FLOATS.get(str(linear._signature.fixed.get(name, name)))


def _activation_types(linear: AnyOperator, dtype: torch.dtype) -> dict[str, torch.dtype]:
    """Chooses `dtype` for the types of the activations and of the result, where they are open."""
    signature = linear._signature
    names = {_parameters(linear)[0].type_name, signature.declaration.results[0].type_name}
    return dict.fromkeys(names.intersection(signature.statics), dtype)


def _predict(
    op: AnyOperator, shape: tuple[int, int], dtype: torch.dtype, others: Mapping[str, torch.Tensor]
) -> list[torch.Tensor]:
    first = torch.empty(shape, dtype=activation_dtype(op, dtype), device="meta")
    with op._named_errors():
        return empty_results(op, {_parameters(op)[0].name: first, **others}, checked=True)


def _check_pair(encoder: AnyOperator, linear: AnyOperator) -> None:
    encodes, applies = encoder._signature, linear._signature
    if not (encodes.parameters and encodes.results):
        raise ArgumentError(f"{encodes.name} must take the weights, and give their encoding")
    if len(applies.parameters) <= len(encodes.results) or len(applies.results) != 1:
        raise ArgumentError(
            f"{applies.name} must take the activations and then {encodes.name}'s results "
            f"({', '.join(encodes.results)}), and give one result"
        )


def _statistics_of(encoder: AnyOperator, required: bool = False) -> list[str]:
    names = {param.name for param in _parameters(encoder)[1:] if not (required and param.has_default)}
    return [name for name in STATISTICS if name in names]


def _parameters(op: AnyOperator) -> list[ParameterDeclaration]:
    return [param for param in op._signature.declaration.params if param.name not in op._signature.taken]


def _dtype(op: AnyOperator, param: ParameterDeclaration, wanted: torch.dtype) -> torch.dtype:
    """Gives the dtype to pass for `param`: `wanted`, if the op leaves the choice open."""
    declared = str(op._signature.fixed.get(param.type_name, param.type_name))
    return _FLOATS.get(declared, wanted if wanted in _FLOATS.values() else torch.float32)
