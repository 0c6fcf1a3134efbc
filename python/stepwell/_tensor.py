"""The dense tensor."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from stepwell._arrays import as_array, whole_number
from stepwell._context import Context, resolve
from stepwell._device import DeviceArray, checked_layout, handle_of, is_on_device, refuse_stream
from stepwell._device_view import DeviceView
from stepwell._dtypes import (
    DTYPE_NAMES,
    check_fit,
    dtype_bits,
    pack_nibbles,
    pieces_as,
    tensor_dtype,
    unpack_nibbles,
)
from stepwell._native import (
    CData,
    check,
    ffi,
    lib,
    new_struct,
)
from stepwell._options import choose
from stepwell._resident import Resident

ROLES = {
    "other": lib.SW_ROLE_OTHER,
    "parameter": lib.SW_ROLE_PARAMETER,
    "gradient": lib.SW_ROLE_GRADIENT,
    "optimizer_state": lib.SW_ROLE_OPTIMIZER_STATE,
    "activation": lib.SW_ROLE_ACTIVATION,
}
_TIERS = {"cpu": lib.SW_TIER_CPU, "disk": lib.SW_TIER_DISK, "device": lib.SW_TIER_DEVICE}
_IS_DEVICE = {"cpu": False, "device": True}
_STATS = ("bytes", "host_bytes", "device_bytes", "bytes_read", "bytes_written", "stall_seconds")


class Tensor(Resident):
    """An array that moves between a device, memory and disk within a context's budgets.

    It starts as a copy of `array`; `Tensor.empty` makes one of any size. `role` is "parameter",
    "gradient", "optimizer_state", "activation" or "other": it decides which of `offload_param` and
    `offload_checkpoint` applies, and where the context's statistics count its waits.

    `start` and `stop` select a range of the first axis. Any thread may make any call, but as with
    plain memory, a range that one thread changes must not be in use by another.

    If the context has a device, arrays may be there: PyTorch's tensors, or any with
    `__cuda_array_interface__`, contiguous and of this type. Such a call is queued on `stream`, as a
    kernel would be. That is a stream or its handle, and by default PyTorch's current one for a
    tensor, and else the one that the array names.
    """

    _KIND = "tensor"

    def __init__(
        self,
        array: ArrayLike,
        *,
        role: str = "other",
        context: Context | None = None,
        stream: object = None,
    ) -> None:
        if is_on_device(array):
            layout = checked_layout(array, "the array", resolve(context)._device)
            self._create(layout.shape, layout.dtype, role, context)
        else:
            array = as_array(array)
            self._create(array.shape, array.dtype, role, context)
        try:
            self.write(array, stream=stream)
        except BaseException:
            self.close()  # The traceback would keep its share of the budget.
            raise

    @classmethod
    def empty(
        cls,
        shape: int | Sequence[int],
        dtype: DTypeLike = "float32",
        *,
        role: str = "other",
        context: Context | None = None,
    ) -> Tensor:
        """A tensor of zeros, which takes memory and disk only as it is used."""
        tensor = cls.__new__(cls)
        tensor._create(shape, dtype, role, context)
        return tensor

    def _create(self, shape: Any, dtype: object, role: str, context: Context | None) -> None:
        lengths = [
            whole_number(length, "a length in shape", 0, 2**63 - 1)
            for length in (shape if np.iterable(shape) else [shape])
        ]
        code = DTYPE_NAMES.index(tensor_dtype(dtype).name)
        options = new_struct("sw_tensor_options", role=choose(ROLES, role, "role"))
        owner = resolve(context)
        self._start(
            owner,
            lambda made: lib.sw_tensor_create(
                owner._open(), code, len(lengths), lengths, options, made
            ),
        )

    def _describe(self) -> None:
        info = self._info()
        self._shape: tuple[int, ...] = tuple(ffi.unpack(info.shape, info.rank))
        self._dtype = tensor_dtype(DTYPE_NAMES[info.dtype])
        self._bits = dtype_bits(DTYPE_NAMES[info.dtype])
        self._nbytes = int(info.bytes)

    def _info(self) -> CData:
        info = new_struct("sw_tensor_info")
        check(lib.sw_tensor_get_info(self._open(), info))
        return info

    # What it is

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The elements' type."""
        return self._dtype

    @property
    def nbytes(self) -> int:
        """The size of all of it, wherever it is."""
        return self._nbytes

    @property
    def role(self) -> str:
        """What the tensor is for."""
        return list(ROLES)[int(self._info().role)]

    @property
    def tier(self) -> str:
        """Where it is: "device" or "cpu" if all of it is there, and otherwise "disk"."""
        return list(_TIERS)[int(self._info().tier)]

    def stats(self) -> dict[str, Any]:
        """Where the tensor is, and what moving it has cost.

        Of its `bytes`, `host_bytes` are in memory and `device_bytes` on the device. `bytes_read`
        and `bytes_written` count the disk's work, and `stall_seconds` its users' waits.
        """
        info = self._info()
        return {name: getattr(info, name) for name in _STATS}

    # Bytes, for the rest of the package

    def _read_bytes(self, offset: int, buffer: Any) -> None:
        data = ffi.from_buffer(buffer, require_writable=True)
        check(lib.sw_tensor_read(self._open(), offset, len(data), data))

    def _write_bytes(self, offset: int, buffer: Any) -> None:
        data = ffi.from_buffer(buffer)
        check(lib.sw_tensor_write(self._open(to_change=True), offset, len(data), data))

    def _pin(
        self, offset: int, size: int, access: int, stream: Callable[[], int] | None = None
    ) -> CData:
        """A pointer to the acquired range, whose death or `ffi.release` releases it.

        With `stream`, which gives the handle of one, the range is on the device.
        """
        handle = self._open(to_change=access != lib.SW_ACCESS_READ)
        data = ffi.new("void **")
        # The release runs no Python code, in which a Ctrl-C would be lost and leave it acquired.
        if stream is None:
            acquire = functools.partial(lib.sw_tensor_acquire, handle, offset, size, access)
            call = map(lib.sw_tensor_release, [handle], [offset], [size])
        else:
            streams = map(ffi.cast, itertools.repeat("void *"), iter(stream, None))
            acquire = functools.partial(
                lib.sw_tensor_acquire_on_device, handle, offset, size, access, next(streams)
            )
            call = map(lib.sw_tensor_release_on_device, [handle], [offset], [size], streams)
        release = functools.partial(next, call)
        try:
            check(acquire(data))
            return ffi.gc(data[0], release)
        except BaseException:
            if data[0]:  # A Ctrl-C during the call is raised after it has succeeded.
                release(data[0])
            raise

    def _acquire_bytes(self, offset: int, size: int, access: int) -> Any:
        """The range as a writable buffer object. It is acquired until that object dies."""
        return ffi.buffer(self._pin(offset, size, access), size)

    # Elements

    def _range(self, start: int | None, stop: int | None) -> tuple[int, tuple[int, ...]]:
        """The number of the range's first element, and its shape."""
        self._open()
        if start is None and stop is None:
            return 0, self._shape
        if not self._shape:
            raise ValueError("the tensor has no axis; leave start and stop out")
        length, *row = self._shape
        start = 0 if start is None else whole_number(start, "start", 0, length)
        stop = length if stop is None else whole_number(stop, "stop", start, length)
        return start * math.prod(row), (stop - start, *row)

    def _span(self, first: int, count: int) -> tuple[int, int]:
        """The offset and size of the bytes that hold these elements."""
        offset = first * self._bits // 8
        return offset, -(-(first + count) * self._bits // 8) - offset

    def _read_nibbles(self, first: int, count: int) -> NDArray[np.uint8]:
        offset, size = self._span(first, count)
        packed = np.empty(size, np.uint8)
        self._read_bytes(offset, packed)
        return unpack_nibbles(packed)[first % 2 :][:count]

    def _write_nibbles(self, first: int, nibbles: NDArray[np.uint8]) -> None:
        end = first + nibbles.size
        before = self._read_nibbles(first - first % 2, first % 2)
        after = self._read_nibbles(end, end % 2)
        self._write_bytes(first // 2, pack_nibbles(np.concatenate([before, nibbles, after])))

    def _first_for(self, given: tuple[int, ...], start: int | None, stop: int | None) -> int:
        """The number of the first element of a range that an array of the given shape fills."""
        first, shape = self._range(start, stop)
        if start is not None and stop is None and given:
            shape = (min(given[0], shape[0]), *shape[1:])
        if given != shape:
            raise ValueError(f"the array must have the shape {shape}, not {given}")
        return first

    def _device_transfer(
        self, array: DeviceArray, start: int | None, stop: int | None, stream: object, written: bool
    ) -> tuple[tuple[int, int], CData, CData]:
        """The bytes of the range, and the pointers to the array and to its stream."""
        layout = checked_layout(array, "the array", self._device, written=written)
        first = self._first_for(layout.shape, start, stop)
        if layout.dtype != self._dtype.name or self._bits < 8:
            raise TypeError(
                f"an array on a device must be of the tensor's own {self._dtype}, of 8 bits or "
                f"more, not {layout.dtype}; convert it, or use one on the host"
            )
        queue = ffi.cast("void *", handle_of(stream, layout.stream))
        return self._span(first, math.prod(layout.shape)), ffi.cast("void *", layout.address), queue

    def read_to_device(
        self,
        out: DeviceArray,
        *,
        start: int | None = None,
        stop: int | None = None,
        stream: object = None,
    ) -> None:
        """Fills an array on the device from the whole or from a range, which is as in `write`."""
        if not is_on_device(out):
            raise TypeError(f"out must be an array on a device, not {type(out).__name__}; use read")
        span, data, queue = self._device_transfer(out, start, stop, stream, written=True)
        check(lib.sw_tensor_read_to_device(self._open(), *span, queue, data))

    def read(self, *, start: int | None = None, stop: int | None = None) -> NDArray[Any]:
        """A copy of the tensor, or of a range."""
        first, shape = self._range(start, stop)
        if self._bits == 4:
            return self._read_nibbles(first, math.prod(shape)).view(self._dtype).reshape(shape)
        array = np.empty(shape, self._dtype)
        self._read_bytes(first * self._dtype.itemsize, array.reshape(-1).view(np.uint8))
        return array

    def write(
        self,
        array: ArrayLike,
        *,
        start: int | None = None,
        stop: int | None = None,
        stream: object = None,
    ) -> None:
        """Stores `array` as the whole or as a range. One on the host is converted to the type.

        With `start` alone, the range is as long as the array.
        """
        if is_on_device(array):
            span, data, queue = self._device_transfer(array, start, stop, stream, written=False)
            check(lib.sw_tensor_write_from_device(self._open(to_change=True), *span, data, queue))
            return
        refuse_stream(stream, "the array")
        array = as_array(array)
        first = self._first_for(array.shape, start, stop)
        check_fit(array, self._dtype)
        for piece in pieces_as(array, self._dtype):
            if self._bits == 4:
                self._write_nibbles(first, piece.view(np.uint8))
            else:
                self._write_bytes(first * self._dtype.itemsize, piece.view(np.uint8))
            first += piece.size

    @contextlib.contextmanager
    def acquire(
        self, write: bool = False, *, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        """For `with`: the tensor or a range, kept in memory, as an array that is no copy.

        Raises BudgetError if all that is acquired would not fit the host budget. After the block
        the array may turn to zeros at any time, and `close` frees nothing until it is gone.
        """
        first, shape = self._range(start, stop)
        if self._bits < 8:
            raise TypeError(f"NumPy cannot view packed {self._dtype}; use read and write")
        offset, size = self._span(first, math.prod(shape))
        handle = self._open()
        check(lib.sw_tensor_isolate(handle))
        with self._pin(offset, size, lib.SW_ACCESS_WRITE if write else lib.SW_ACCESS_READ) as pin:
            # Whatever is made of the array keeps the handle, and so the addresses.
            memory = memoryview(ffi.buffer(ffi.gc(ffi.cast("char *", pin), lambda _: handle), size))
            view = np.frombuffer(memory if write else memory.toreadonly(), np.uint8)
            view = view.view(self._dtype).reshape(shape)
            try:
                yield view
            finally:
                view.flags.writeable = False

    @contextlib.contextmanager
    def acquire_on_device(
        self,
        write: bool = False,
        *,
        start: int | None = None,
        stop: int | None = None,
        stream: object = None,
    ) -> Iterator[DeviceView]:
        """For `with`: the tensor or a range on the device, for the block's work on `stream`.

        That is the device's default stream unless it is given. Raises BudgetError if all that is
        acquired would not fit the device budget. Later work may find other bytes at the address.
        """
        first, shape = self._range(start, stop)
        if self._bits < 8:
            raise TypeError(
                f"a device's array cannot view packed {self._dtype}; use read and write"
            )
        span, handle = self._span(first, math.prod(shape)), self._open()
        access = lib.SW_ACCESS_WRITE if write else lib.SW_ACCESS_READ
        queue = functools.partial(handle_of, stream, 0)
        with self._pin(*span, access, queue) as pin:
            view = DeviceView(int(ffi.cast("uintptr_t", pin)), shape, self._dtype, queue(), handle)
            try:
                yield view
            finally:
                view._end()

    # Moving

    def prefetch(
        self, tier: str = "cpu", *, start: int | None = None, stop: int | None = None
    ) -> None:
        """Starts to bring as much of it as fits to "cpu" or "device", and returns at once."""
        first, shape = self._range(start, stop)
        to_device = choose(_IS_DEVICE, tier, "tier")
        prefetch = lib.sw_tensor_prefetch_on_device if to_device else lib.sw_tensor_prefetch
        check(prefetch(self._open(), *self._span(first, math.prod(shape))))

    def offload(self, tier: str = "disk") -> None:
        """Moves all of it to "disk", "cpu" or "device", and waits. It may move again later."""
        check(lib.sw_tensor_offload(self._open(), choose(_TIERS, tier, "tier")))

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a Tensor may be bigger than memory; use read or acquire to get an array")

    def __repr__(self) -> str:
        try:
            tier = self.tier
        except (ValueError, RuntimeError) as error:
            return f"<Tensor: {error}>"
        return f"Tensor(shape={self._shape}, dtype={self._dtype}, tier={tier!r})"
