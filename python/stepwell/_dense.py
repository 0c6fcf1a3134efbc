"""Dense arrays as the bytes, type and shape that a checkpoint holds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell._arrays import as_array
from stepwell._dtypes import DTYPE_NAMES, dtype_bits, dtype_named, pack_nibbles, unpack_nibbles


@dataclass(frozen=True)
class Dense:
    dtype: str
    shape: tuple[int, ...]
    data: NDArray[np.uint8]


def to_dense(value: object, name: str) -> Dense:
    if np.ma.is_masked(value):
        raise TypeError(f"cannot save {name!r} with its mask; save .data and .mask apart")
    array = as_array(value)
    if array.dtype.kind == "U" and array.ndim == 0:
        string = value if isinstance(value, str) else str(array)
        return Dense("utf32", (len(string),), np.frombuffer(string.encode("utf-32-le"), np.uint8))
    kind = array.dtype.name
    if kind not in DTYPE_NAMES or dtype_bits(kind) == 6:
        raise TypeError(
            f"cannot save {name!r}, a {type(value).__name__} of {kind}; pass a Table, a Tensor, a "
            "str or an array of numbers. Put the rest in the metadata, and give models to swt.save"
        )
    array = np.asarray(
        array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder(), "C"
    )
    data = array.reshape(-1).view(np.uint8)
    if dtype_bits(kind) == 4:
        data = pack_nibbles(data)
    return Dense(kind, array.shape, data)


def text_of(dense: Dense) -> str:
    return dense.data.tobytes().decode("utf-32-le", "replace")


def from_dense(dense: Dense) -> NDArray[Any]:
    """A text becomes an array without axes. NumPy cannot unpack 6-bit types, so they stay bytes."""
    data = dense.data
    if dense.dtype == "utf32":
        return np.array(text_of(dense))
    if dtype_bits(dense.dtype) == 6:
        return data
    if dtype_bits(dense.dtype) == 4:
        data = unpack_nibbles(data)[: math.prod(dense.shape)]
    return data.view(dtype_named(dense.dtype)).reshape(dense.shape)
