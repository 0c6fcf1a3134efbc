"""One open export of a table."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stepwell._arrays import float_pointer, int64_pointer
from stepwell._long_calls import outside_long_call
from stepwell._native import CData, check, ffi, lib, new_handle

Slice: TypeAlias = tuple[NDArray[np.signedinteger[Any]], NDArray[np.float32], NDArray[np.int32]]


class Export:
    """Leaving its `with` block by an exception resets nothing."""

    def __init__(
        self,
        open_table: Callable[[], CData],
        shape: tuple[int, ...],
        key_dtype: str,
        incremental: bool,
        reset: bool,
    ) -> None:
        # A handle among the arguments would stay open for as long as a failure's traceback.
        flags = (lib.SW_EXPORT_INCREMENTAL if incremental else 0) | (
            0 if reset else lib.SW_EXPORT_NO_RESET
        )
        self._shape, self._key_dtype, self._reset = shape, key_dtype, reset
        self._handle: CData = new_handle(
            "sw_export",
            lambda made: lib.sw_export_open(open_table(), flags, made),
            partial(outside_long_call, lib.sw_export_close),  # Closing waits for a save.
        )

    def _open(self) -> CData:
        handle = self._handle
        if handle is None:
            raise ValueError("the table was closed during its export")
        return handle

    def remaining(self) -> int:
        count = ffi.new("uint64_t *")
        check(lib.sw_export_get_remaining(self._open(), count))
        return int(count[0])

    def take(self, most: int) -> Slice:
        """The next `most` keys, or all that are left."""
        room = min(most, self.remaining())
        keys, statuses = np.empty(room, np.int64), np.empty(room, np.int32)
        values = np.empty((room, *self._shape), np.float32)
        done, count = 0, ffi.new("size_t *")
        while done < room and self.remaining() > 0:
            check(
                lib.sw_export_next(
                    self._open(),
                    room - done,
                    int64_pointer(keys[done:]),
                    float_pointer(values[done:]),
                    ffi.from_buffer("int32_t[]", statuses[done:]),
                    count,
                )
            )
            done += count[0]
        return keys[:done].astype(self._key_dtype, copy=False), values[:done], statuses[:done]

    def take_keys(self) -> NDArray[np.int64]:
        """All the keys that are left, without reading their rows."""
        keys, done, count = np.empty(self.remaining(), np.int64), 0, ffi.new("size_t *")
        while done < keys.size and self.remaining() > 0:
            rest = int64_pointer(keys[done:])
            check(lib.sw_export_next(self._open(), len(rest), rest, ffi.NULL, ffi.NULL, count))
            done += count[0]
        return keys[:done]

    def close(self) -> None:
        self._handle = None

    def __enter__(self) -> Export:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None and self._reset:
                check(lib.sw_export_finish(self._open()))
        finally:
            self.close()
