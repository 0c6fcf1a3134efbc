"""Turning what callers pass into the arrays that C takes, with no copy where none is needed."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stepwell._dtypes import dtype_named
from stepwell._native import CData, ffi

_INT64 = np.dtype(np.int64)
_FLOAT32 = np.dtype(np.float32)
_INT64_ARRAY = ffi.typeof("int64_t[]")
_FLOAT_ARRAY = ffi.typeof("float[]")


def is_pytorchs(given: object) -> bool:
    """Whether it is a tensor of PyTorch's, without importing that."""
    pytorch = sys.modules.get("torch")
    return pytorch is not None and isinstance(given, pytorch.Tensor)


def as_array(given: Any) -> NDArray[Any]:
    """As `np.asarray`, which itself refuses a PyTorch tensor that learns or is of bfloat16."""
    if type(given) is np.ndarray:
        return given
    if not is_pytorchs(given):
        return np.asarray(given)
    pytorch, tensor = sys.modules["torch"], given.detach()
    if tensor.dtype != pytorch.bfloat16:
        return np.asarray(tensor)
    return np.asarray(tensor.view(pytorch.int16)).view(dtype_named("bfloat16"))


def _laid_out(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    array = np.asarray(array, dtype, order="C")
    return array if array.flags.aligned else array.copy()


def _not_integers(what: str, kind: type) -> TypeError:
    advice = "; hash_keys turns strings into keys" if issubclass(kind, (str, bytes)) else ""
    return TypeError(f"{what} must be integers, not {kind.__name__}{advice}")


def _whole(given: Any, array: NDArray[Any], what: str) -> NDArray[Any]:
    """`array`, which NumPy made of `given`, as whole numbers that fit int64."""
    if isinstance(given, Set):
        return integers(list(given), what)
    # NumPy makes floats of Python's integers when no one integer type holds them all.
    if array.dtype.kind == "f" and isinstance(given, Sequence):
        array = np.asarray(given, dtype=object)
    if array.dtype.kind == "O":
        for item in array.flat:
            if not isinstance(item, (int, np.integer)):
                raise _not_integers(what, type(item))
    elif array.dtype.kind not in "iu":
        raise _not_integers(what, array.dtype.type)
    if not np.can_cast(array.dtype, _INT64) and (
        int(array.min()) < -(2**63) or int(array.max()) >= 2**63
    ):
        raise ValueError(f"{what} must fit int64; take unsigned ones with .view('int64')")
    return array


def integers(given: ArrayLike, what: str = "keys") -> NDArray[np.int64]:
    array = np.asarray(given)
    if array.dtype != _INT64 and array.size > 0:
        array = _whole(given, array, what)
    return _laid_out(array, _INT64)


def floats(given: ArrayLike, shape: tuple[int, ...], what: str) -> NDArray[np.float32]:
    array = as_array(given)
    if array.dtype != _FLOAT32 and not np.can_cast(array.dtype, _FLOAT32, "same_kind"):
        raise TypeError(f"{what} must be real numbers, not {array.dtype}")
    if array.shape != shape and not (array.shape == (0,) and 0 in shape):
        raise ValueError(f"{what} must have the shape {shape}, not {array.shape}")
    return _laid_out(array, _FLOAT32)


def int64_pointer(array: NDArray[np.int64]) -> CData:
    return ffi.from_buffer(_INT64_ARRAY, array)


def float_pointer(array: NDArray[np.float32] | None) -> CData:
    return ffi.NULL if array is None else ffi.from_buffer(_FLOAT_ARRAY, array)


def whole_number(given: Any, what: str, least: int = 0, most: int = 2**64 - 1) -> int:
    if isinstance(given, bool) or not hasattr(given, "__index__"):
        raise TypeError(f"{what} must be an integer, not {type(given).__name__}")
    if not least <= operator.index(given) <= most:
        raise ValueError(f"{what} is {given}; use {least} to {most}")
    return operator.index(given)
