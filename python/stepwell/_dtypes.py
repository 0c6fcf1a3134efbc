"""The types of tensors' and arrays' elements, and converting between them."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell._native import lib, text

# How many elements are converted at a time.
_PIECE = 1 << 18

DTYPE_NAMES = [
    text(name) for name in itertools.takewhile(bool, map(lib.sw_dtype_name, itertools.count()))
]


def dtype_bits(name: str) -> int:
    return int(lib.sw_dtype_bits(DTYPE_NAMES.index(name)))


TENSOR_DTYPES = [name for name in DTYPE_NAMES if name != "utf32" and dtype_bits(name) != 6]


def dtype_named(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(name)
    except TypeError:
        import ml_dtypes  # Only now, as it takes longer to import than all the rest.

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return dtype


def pack_nibbles(nibbles: NDArray[np.uint8]) -> NDArray[np.uint8]:
    pairs = np.append(nibbles, np.zeros(nibbles.size % 2, np.uint8)).reshape(-1, 2) & np.uint8(15)
    packed: NDArray[np.uint8] = pairs[:, 0] | pairs[:, 1] << np.uint8(4)
    return packed


def unpack_nibbles(packed: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.stack([packed & 15, packed >> 4], axis=1).reshape(-1)


def tensor_dtype(given: object) -> np.dtype[Any]:
    """Takes NumPy's types and PyTorch's too."""
    name: Any = str(given).removeprefix("torch.")
    if name not in TENSOR_DTYPES and given is not None:
        with contextlib.suppress(TypeError):
            name = np.dtype(given).name  # type: ignore[call-overload]
    if name not in TENSOR_DTYPES:
        raise TypeError(f"a Tensor cannot hold {name}; use one of {', '.join(TENSOR_DTYPES)}")
    return dtype_named(name)


def _breadth(dtype: np.dtype[Any]) -> int:
    """Truths, integers, reals or complex numbers: each can hold those before it."""
    kinds = ("bool", "int", "float", "complex")
    return next((i for i, kind in enumerate(kinds) if kind in dtype.name), len(kinds))


def check_fit(array: NDArray[Any], dtype: np.dtype[Any]) -> None:
    """NumPy would drop fractions, and wrap integers round."""
    if array.size == 0:
        return
    if _breadth(array.dtype) > _breadth(dtype):
        raise TypeError(f"a tensor of {dtype} cannot take {array.dtype}; convert it")
    if "int" in dtype.name and not np.can_cast(array.dtype, dtype):
        count = 2 ** dtype_bits(dtype.name)
        least = 0 if dtype.name.startswith("uint") else -count // 2
        for value in (int(array.min()), int(array.max())):
            if not least <= value < least + count:
                raise ValueError(f"a tensor of {dtype} cannot hold {value}; use a wider type")


def pieces_as(array: NDArray[Any], dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
    """The elements in order, as flat arrays of `dtype`, with no copy of the whole."""
    if array.flags.c_contiguous and array.dtype == dtype and dtype_bits(dtype.name) >= 8:
        yield array.reshape(-1)
    elif array.size <= _PIECE:
        yield np.asarray(array, dtype, order="C").reshape(-1)
    elif (rows := _PIECE // array[0].size) > 0:
        for first in range(0, len(array), rows):
            yield from pieces_as(array[first : first + rows], dtype)
    else:
        for row in array:
            yield from pieces_as(row, dtype)
