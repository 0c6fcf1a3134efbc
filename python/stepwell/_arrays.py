"""Turning what callers pass into the arrays that C takes, with no copy where none is needed."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stepwell._native import CData, ffi

_INT64 = np.dtype(np.int64)
_FLOAT32 = np.dtype(np.float32)
_INT64_ARRAY = ffi.typeof("int64_t[]")
_FLOAT_ARRAY = ffi.typeof("float[]")


def _as_array(given: ArrayLike) -> NDArray[Any]:
    if isinstance(given, (set, frozenset)):
        given = list(given)
    return np.asarray(given)


def _laid_out(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    array = np.asarray(array, dtype, order="C")
    return array if array.flags.aligned else array.copy()


def integers(given: ArrayLike, what: str = "keys") -> NDArray[np.int64]:
    array = _as_array(given)
    if array.dtype != _INT64 and array.size > 0:
        # NumPy makes floats or objects of Python's integers when no one type holds them all.
        if array.dtype.kind in "fO" and not hasattr(given, "dtype"):
            array = np.asarray(given, dtype=object)
        whole = array.dtype.kind in "iu" or (
            array.dtype.kind == "O" and all(isinstance(v, (int, np.integer)) for v in array.flat)
        )
        if not whole:
            kind = np.asarray(given).dtype
            advice = "; hash_keys turns strings into keys" if kind.kind in "USO" else ""
            raise TypeError(f"{what} must be integers, not {kind}{advice}")
        if (
            array.dtype.itemsize == 8
            and not -(2**63) <= int(array.min()) <= int(array.max()) < 2**63
        ):
            raise ValueError(f"{what} must fit int64; take unsigned ones with .view('int64')")
    return _laid_out(array, _INT64)


def floats(given: ArrayLike, shape: tuple[int, ...], what: str) -> NDArray[np.float32]:
    array = _as_array(given)
    if array.dtype != _FLOAT32 and not np.can_cast(array.dtype, _FLOAT32, "same_kind"):
        raise TypeError(f"{what} must be real numbers, not {array.dtype}")
    if array.shape != shape and not (array.shape == (0,) and 0 in shape):
        raise ValueError(f"{what} must have the shape {shape}, not {array.shape}")
    return _laid_out(array, _FLOAT32)


def int64_pointer(array: NDArray[np.int64]) -> CData:
    return ffi.from_buffer(_INT64_ARRAY, array)


def float_pointer(array: NDArray[np.float32] | None) -> CData:
    return ffi.NULL if array is None else ffi.from_buffer(_FLOAT_ARRAY, array)


def whole_number(given: int, what: str, least: int = 0, most: int = 2**64 - 1) -> int:
    if isinstance(given, bool) or not hasattr(given, "__index__"):
        raise TypeError(f"{what} must be an integer, not {type(given).__name__}")
    if not least <= operator.index(given) <= most:
        raise ValueError(f"{what} is {given}; use {least} to {most}")
    return operator.index(given)
