"""The kinds that may take much memory, in a call or in `bind`."""

from typing import Any

import numpy as np

from benchmarks.data import Random, packed
from benchmarks.workloads.further.rows import DESCRIPTION
from benchmarks.workloads.natural.contestants import attention, in_torch
from benchmarks.workloads.natural.sizes import Case, layer_case, size_rows


def cross_attention() -> Case:
    qkv = Random().normals((2, 448, 8, 64), (2, 1500, 8, 64), (2, 1500, 8, 64))
    peer = in_torch(lambda *of: attention(*of).transpose(1, 2), *(a.swapaxes(1, 2) for a in qkv))
    return Case("further/scratch", qkv, {}, peer, op="cross_attention")


def conv_and_pool() -> Case:
    x, w = Random().normals((2, 16, 260, 260), (32, 16, 5, 5))

    def formula(torch: Any, x: Any, w: Any) -> Any:
        return torch.max_pool2d(torch.conv2d(x, w).relu_(), 2)

    return Case("further/scratch", [x], {"w": w}, in_torch(formula, x, w), op="conv_and_pool")


def product_books() -> Case:
    code, book = Random().bytes(3072, 512), Random().normal(512, 256, 4, dtype=np.float16)
    w = book[np.arange(512), code].reshape(3072, -1)
    return layer_case("further/bind_size", {"code": code, "book": book}, w, op="product_books")


def signs() -> Case:
    bit, (row, column) = Random().integers(0, 2, 3072, 2048), Random().normals((3072,), (2048,))
    stored, w = {"bit": packed(bit, 1), "row": row, "column": column}, (2 * bit - 1) * np.outer(row, column)
    return layer_case("further/bind_size", stored, w, op="signs")


ROWS = size_rows("further", DESCRIPTION, [cross_attention, conv_and_pool], [product_books, signs])
