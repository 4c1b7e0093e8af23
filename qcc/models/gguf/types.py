"""Which of GGUF's types a format is."""

from __future__ import annotations

import contextlib

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type

import qcc
from qcc.torch import Format, find_format

TYPES = (
    *("q8_0", "q6_k", "q5_k", "q5_1", "q5_0", "q4_k", "q4_1", "q4_0", "iq4_xs", "iq4_nl", "mxfp4"),
    *("q3_k", "q2_k", "tq2_0", "tq1_0", "f16"),
)
_COLUMNS = 512


def type_of(format: Format) -> Type:
    """Gives GGUF's type. That of a user's format is the one that decodes its bytes to the same weights."""
    if format.name in TYPES and format == find_format(format.name):
        return Type[format.name.upper()]
    if len(format.parts) == 1 and format.fits(2, _COLUMNS):
        sample = torch.randn(2, _COLUMNS, generator=torch.Generator().manual_seed(0))
        [encoded] = format.encode(sample).values()
        weights = format.decode([encoded], _COLUMNS).float().numpy()
        for candidate, (block, size) in gguf.GGML_QUANT_SIZES.items():
            if (
                block > 1
                and encoded.dtype is torch.uint8
                and encoded.numel() * block == sample.numel() * size
            ):
                with np.errstate(all="ignore"), contextlib.suppress(NotImplementedError):
                    theirs = gguf.dequantize(encoded.reshape(2, -1).numpy(), candidate)
                    if np.allclose(theirs, weights, rtol=1e-3, atol=1e-4):
                        return candidate
    raise qcc.ArgumentError(
        f"the bytes of {format.name} are those of no GGUF type; "
        f"write a folder, or use one of {', '.join(TYPES)}"
    )


def file_type_of(main: Type) -> gguf.LlamaFileType:
    """Gives the label that llama.cpp shows. Of its mixes, the small ones are nearest to one type alone."""
    names = (f"MOSTLY_{main.name}{ending}" for ending in ("", "_S", "_MOE"))
    return next(
        (gguf.LlamaFileType[name] for name in names if name in gguf.LlamaFileType.__members__),
        gguf.LlamaFileType.GUESSED,
    )
