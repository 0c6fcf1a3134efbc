"""The arrays of a table's calls, checked against each other, as C's arguments."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stepwell._arrays import as_array, float_pointer, floats, int64_pointer, integers
from stepwell._native import ffi, lib
from stepwell._options import choose

POOL_MODES = {"sum": lib.SW_POOL_SUM, "mean": lib.SW_POOL_MEAN}


def bag_arguments(
    keys: ArrayLike, offsets: ArrayLike, mode: str, weights: ArrayLike | None
) -> tuple[int, int, tuple[Any, ...]]:
    """The numbers of keys and bags, and the arguments that describe them to C."""
    keys, offsets = integers(keys), integers(offsets, "offsets")
    if keys.ndim != 1 or offsets.ndim != 1:
        raise ValueError(
            f"keys and offsets must have one axis each, not {keys.shape} and {offsets.shape}"
        )
    arguments = (
        int64_pointer(keys),
        keys.size,
        int64_pointer(offsets),
        offsets.size,
        choose(POOL_MODES, mode, "mode"),
        float_pointer(None if weights is None else floats(weights, keys.shape, "weights")),
    )
    return keys.size, offsets.size, arguments


def host_result(out: Any, shape: tuple[int, ...]) -> NDArray[np.float32]:
    if out is None:
        return np.empty(shape, np.float32)
    if not isinstance(out, np.ndarray) or out.dtype != np.float32:
        kind = out.dtype if isinstance(out, np.ndarray) else type(out).__name__
        raise TypeError(f"out must be a float32 array, NumPy's or on a device, not {kind}")
    if out.shape != shape:
        raise ValueError(f"out must have the shape {shape}, not {out.shape}")
    if not out.flags.carray:
        raise ValueError("out must be writable, contiguous in C's order, and aligned")
    return out


def import_arguments(
    keys: ArrayLike, values: ArrayLike, statuses: ArrayLike | None, row: tuple[int, ...]
) -> tuple[Any, ...]:
    """The keys and their number, the rows and theirs, and the statuses."""
    keys, values = integers(keys), as_array(values)
    shape, pointer = keys.shape, ffi.NULL
    if statuses is not None:
        statuses = integers(statuses, "statuses")
        if statuses.shape != keys.shape or ((statuses < 0) | (statuses > 2)).any():
            raise ValueError(f"statuses must have the keys' shape {shape}, and be 0, 1 or 2")
        pointer = ffi.from_buffer("int32_t[]", statuses.astype(np.int32))
        if values.shape != shape + row:
            shape = (int(np.count_nonzero(statuses != lib.SW_ROW_ERASED)),)
    rows = float_pointer(floats(values, shape + row, "values"))
    return int64_pointer(keys), keys.size, rows, math.prod(shape), pointer
