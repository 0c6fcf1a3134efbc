"""Reads and writes of named files."""

from __future__ import annotations

import atexit
import contextlib
import logging
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from stepwell._arrays import whole_number
from stepwell._context import Context, resolve
from stepwell._native import (
    CData,
    StrPath,
    check,
    encode_path,
    ffi,
    lib,
    log_notes,
    new_handle,
    new_struct,
    read_struct,
    text,
)


def _as_array(buffer: Any, filling: bool) -> np.ndarray[Any, Any]:
    if isinstance(buffer, np.ndarray):
        return np.asarray(buffer)
    if not hasattr(buffer, "__array__"):
        try:
            return np.asarray(memoryview(buffer))
        except TypeError:
            kind = type(buffer).__name__
            raise TypeError(f"buffer must be an array or bytes-like, not {kind}") from None
    array = np.asarray(buffer)
    if filling and array.flags.owndata:
        raise TypeError(f"NumPy only copies a {type(buffer).__name__}; read into an array")
    return array


def _bytes_of(buffer: Any, filling: bool) -> CData:
    """The buffer's own memory, which cannot be freed or resized while the result lives."""
    array = _as_array(buffer, filling)
    if array.dtype.hasobject:
        raise TypeError("buffer holds Python objects; give an array of numbers")
    if filling and not (array.flags.c_contiguous and array.flags.writeable):
        raise ValueError("the buffer to read into must be writable and C-contiguous")
    # Python's buffer protocol does not know every dtype, such as bfloat16.
    return ffi.from_buffer(np.ascontiguousarray(array).reshape(-1).view(np.uint8))


class Token:
    """Stands for one transfer, to the `IO` that gave it."""

    __slots__ = ("_flights", "_number")

    def __init__(self, flights: OrderedDict[Token, CData]) -> None:
        self._flights = flights
        self._number = ffi.new("sw_io_token *")  # 0 until the transfer has started.

    def __repr__(self) -> str:
        return f"<Token {self._number[0]}>"


class IO:
    """Reads and writes named files, at any size, offset and alignment, past the page cache.

    A buffer is an array or a bytes-like object, and all of it is transferred. Transfers that
    overlap in a file take effect in the order of their calls.
    """

    _handle: CData = None

    def __init__(self, *, context: Context | None = None) -> None:
        native = resolve(context)._open()
        # The buffers that C may be using, oldest first. They outlive the handle.
        flights: OrderedDict[Token, CData] = OrderedDict()

        def close(handle: CData) -> None:
            lib.sw_io_close(handle)
            _unclosed.pop(id(flights), None)
            flights.clear()
            log_notes()

        self._flights = flights
        self._handle = new_handle("sw_io", lambda made: lib.sw_io_create(native, made), close)
        _unclosed[id(flights)] = flights
        _living.add(self)

    def _open(self) -> CData:
        handle = self._handle
        if handle is None:
            raise ValueError("the IO is closed; make another")
        return handle

    def _arguments(self, path: StrPath, data: CData, offset: int) -> tuple[Any, ...]:
        return self._open(), encode_path(path), data, len(data), whole_number(offset, "offset")

    def _number(self, token: Token) -> int:
        if not isinstance(token, Token):
            raise TypeError(f"token must come from an _async call, not be a {type(token).__name__}")
        if token._flights is not self._flights:
            raise ValueError("the token comes from another IO; give it to that one")
        return int(token._number[0])

    def _release_finished(self) -> None:
        """Lets go of the oldest buffers, for a caller who waits for no token."""
        while True:
            try:
                oldest = next(iter(self._flights))
            except (StopIteration, RuntimeError):  # None is left, or another thread is at it.
                return
            if not oldest._number[0] or not self.poll(oldest):
                return

    def _start(self, call: Callable[..., int], path: StrPath, data: CData, offset: int) -> Token:
        self._release_finished()
        token = Token(self._flights)
        try:
            # Before the call, since a Ctrl-C may come right after it.
            self._flights[token] = data
            check(call(*self._arguments(path, data, offset), token._number))
        finally:
            if not token._number[0]:
                self._flights.pop(token, None)
        return token

    def create(self, path: StrPath) -> None:
        """Makes an empty file, or empties the one that is there."""
        check(lib.sw_io_create_file(self._open(), encode_path(path)))

    def delete(self, path: StrPath) -> None:
        """Removes a file, after the transfers that were started on it."""
        check(lib.sw_io_delete_file(self._open(), encode_path(path)))

    def read(self, path: StrPath, buffer: Any, offset: int = 0) -> None:
        """Fills `buffer` from the file. Raises OSError if that is missing or ends too soon."""
        check(lib.sw_io_read(*self._arguments(path, _bytes_of(buffer, True), offset)))

    def write(self, path: StrPath, buffer: Any, offset: int = 0) -> None:
        """Writes `buffer`, in C order. Creates or lengthens the file if need be."""
        check(lib.sw_io_write(*self._arguments(path, _bytes_of(buffer, False), offset)))

    def read_async(self, path: StrPath, buffer: Any, offset: int = 0) -> Token:
        """Starts a `read`. Leave the buffer alone until the token is complete."""
        return self._start(lib.sw_io_read_async, path, _bytes_of(buffer, True), offset)

    def write_async(self, path: StrPath, buffer: Any, offset: int = 0) -> Token:
        """Starts a `write`. Do not change the buffer until the token is complete."""
        return self._start(lib.sw_io_write_async, path, _bytes_of(buffer, False), offset)

    def poll(self, token: Token) -> bool:
        """Whether the transfer is complete. `wait` then tells at once whether it failed."""
        complete = ffi.new("bool *")
        check(lib.sw_io_poll(self._open(), self._number(token), complete))
        if complete[0]:
            self._flights.pop(token, None)
        return bool(complete[0])

    def wait(self, token: Token) -> None:
        """Waits for the transfer, and raises its failure, as often as it is asked."""
        handle, number = self._open(), self._number(token)
        status = lib.sw_io_wait(handle, number)
        try:
            check(status)
        finally:
            self._flights.pop(token, None)

    def wait_all(self) -> None:
        """Waits for every transfer so far, and raises the first failure that no wait has raised."""
        status = lib.sw_io_wait_all(self._open())
        try:
            check(status)
        finally:
            with contextlib.suppress(ValueError):  # Another thread has closed it meanwhile.
                self._release_finished()

    def stats(self) -> dict[str, Any]:
        """How the bytes have travelled: `direct_bytes`, `copied_bytes` and `cached_bytes`."""
        stats = new_struct("sw_io_stats")
        check(lib.sw_io_get_stats(self._open(), stats))
        return read_struct(stats)

    def close(self) -> None:
        """Does `wait_all`, and gives up the context even if that raises."""
        handle, self._handle = self._handle, None
        if handle is None:
            return
        try:
            status = lib.sw_io_wait_all(handle)
            if status != lib.SW_ERROR_STATE:  # In a forked child the transfers are the parent's.
                check(status)
        finally:
            del handle  # A traceback would keep it.

    def __enter__(self) -> IO:
        self._open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("an IO cannot be pickled or copied; make another")


_living: weakref.WeakSet[IO] = weakref.WeakSet()
# A Ctrl-C can end a finalizer before it has closed its handle, whose buffers must then stay.
_unclosed: dict[int, OrderedDict[Token, CData]] = {}


@atexit.register
def _finish_transfers() -> None:
    """Python does not promise to free what is alive at exit, and a write would then be cut off."""
    for io in list(_living):
        handle = io._handle
        if handle is not None and lib.sw_io_wait_all(handle) not in (0, lib.SW_ERROR_STATE):
            logging.getLogger("stepwell").warning(
                "a transfer that nothing waited for has failed: %s", text(lib.sw_last_error())
            )
    log_notes()
