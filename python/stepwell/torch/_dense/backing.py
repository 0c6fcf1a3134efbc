"""The bytes behind an offloaded tensor and its views, and ordinary tensors over them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from stepwell import _tensor
from stepwell._context import Context
from stepwell._dtypes import TENSOR_DTYPES
from stepwell._errors import BudgetError
from stepwell._native import CData, check, ffi, lib
from stepwell.torch._common.devices import CPU, runtime, stream_handle
from stepwell.torch._dense.device_memory import as_numbers, current_stream, tensor_over
from stepwell.torch._dense.heap import note_moved

READ, WRITE = lib.SW_ACCESS_READ, lib.SW_ACCESS_WRITE
# The second where the device has less free than the budget, as PyTorch keeps what it has freed.
NO_ROOM = (BudgetError, MemoryError)

# PyTorch's kernels may round differently at another alignment, so a copy keeps as much as they see.
_HOST_ALIGNMENT, DEVICE_ALIGNMENT = 64, 256
_HOST_PIECE_BYTES, _DEVICE_PIECE_BYTES = 1 << 20, 16 << 20

_NAMES = [name for name in TENSOR_DTYPES if name not in ("int4", "float4_e2m1fn")]
DTYPES: dict[torch.dtype, str] = {getattr(torch, n): n for n in _NAMES if hasattr(torch, n)}


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from a tensor's first to its last."""
    count = 1
    for length, stride in zip(shape, strides, strict=True):
        if length == 0:
            return 0
        count += (length - 1) * stride
    return count


def _piece_bytes(device: torch.device) -> int:
    return _HOST_PIECE_BYTES if device == CPU else _DEVICE_PIECE_BYTES


def _stream(device: torch.device) -> CData:
    return ffi.cast("void *", stream_handle(device))


class Backing:
    """A Stepwell tensor, seen as a run of bytes that PyTorch uses on `device`.

    That is the CPU or the context's device, where all is done in the order of the current stream.
    """

    def __init__(self, tensor: _tensor.Tensor, device: torch.device = CPU) -> None:
        self.tensor, self.device = tensor, device
        self.role = tensor.role
        self.dtype: torch.dtype = getattr(torch, tensor.dtype.name)
        # What the values are still to be multiplied by, from that byte on. It is a tensor if it was
        # computed on the device, since the host would have to wait to learn the number.
        self._factor: float | Tensor | None = None
        self._scaled_bytes = 0
        self._scaled_piece: Tensor | None = None
        # Norms of the values as they are now, by their order.
        self.norms: dict[float, Tensor] = {}
        # For a parameter: the order of the norm that was last taken of its gradient.
        self.gradient_norm_type: float | None = None

    @classmethod
    def zeros(
        cls,
        shape: Sequence[int],
        dtype: torch.dtype,
        role: str,
        context: Context,
        device: torch.device,
    ) -> Backing:
        return cls(_tensor.Tensor.empty(shape, DTYPES[dtype], role=role, context=context), device)

    def copy_out(self, start: int, size: int, device: torch.device) -> Tensor:
        copy = torch.empty(size, dtype=torch.uint8, device=device)
        handle, data = self.tensor._open(), ffi.cast("void *", copy.data_ptr())
        if device == CPU:
            check(lib.sw_tensor_read(handle, start, size, data))
        else:
            check(lib.sw_tensor_read_to_device(handle, start, size, _stream(device), data))
        return copy

    def _copy_in(self, start: int, source: Tensor, size: int) -> None:
        handle, data = self.tensor._open(to_change=True), ffi.cast("void *", source.data_ptr())
        self.norms.clear()
        if source.is_cpu:
            check(lib.sw_tensor_write(handle, start, size, data))
            return
        # If it was made for another stream, that one must not reuse its memory before the copy.
        source.record_stream(runtime(self.device).current_stream(self.device))
        check(lib.sw_tensor_write_from_device(handle, start, size, data, _stream(self.device)))

    def scale_later(self, factor: float | Tensor) -> None:
        self.settle()
        self.norms.clear()
        self._factor = factor

    def settle(self) -> None:
        """Applies the factor that waits. After a failure, the next call goes on from there."""
        if self._factor is None:
            return
        most = _piece_bytes(self.device)
        while (size := min(most, self.tensor.nbytes - self._scaled_bytes)) > 0:
            if self._scaled_piece is None:
                piece = self.copy_out(self._scaled_bytes, size, self.device)
                self._scaled_piece = piece.view(self.dtype).mul_(self._factor)
            self._copy_in(self._scaled_bytes, self._scaled_piece, size)
            self._scaled_bytes, self._scaled_piece = self._scaled_bytes + size, None
        self._forget_factor()

    @staticmethod
    def whole_factors(backings: Sequence[Backing]) -> list[float]:
        """What every one of each one's stored values is still to be multiplied by."""
        factors = [1.0 if each._factor is None else each._factor for each in backings]
        numbers = as_numbers(factors)
        for index, each in enumerate(backings):
            has_begun = each._scaled_bytes > 0 or each._scaled_piece is not None
            if has_begun or not 0 <= numbers[index] < math.inf:
                each.settle()
                numbers[index] = 1.0
        return numbers

    def _forget_factor(self) -> None:
        self._factor, self._scaled_bytes, self._scaled_piece = None, 0, None

    def zero(self) -> None:
        size, most = self.tensor.nbytes, _piece_bytes(self.device)
        zeros = torch.zeros(min(most, size), dtype=torch.uint8, device=self.device)
        for start in range(0, size, most):
            self._copy_in(start, zeros, min(most, size - start))
        self._forget_factor()

    def acquire(
        self, start: int, size: int, dtype: torch.dtype, access: int, device: torch.device
    ) -> Tensor:
        """An ordinary tensor over these bytes, which stay acquired while it or a view lives."""
        if device == CPU:
            return torch.frombuffer(self.tensor._acquire_bytes(start, size, access), dtype=dtype)
        pointer = self.tensor._pin(start, size, access, current_stream(device))
        return tensor_over(pointer, size, dtype, device)

    def elements(
        self, first: int, count: int, dtype: torch.dtype, access: int, device: torch.device
    ) -> Tensor:
        """An ordinary tensor whose storage ends with these elements, and keeps them acquired.

        To be read, they are copied if there is no room for them.
        """
        self.settle()
        alignment = _HOST_ALIGNMENT if device == CPU else DEVICE_ALIGNMENT
        start = first * dtype.itemsize // alignment * alignment
        size = (first + count) * dtype.itemsize - start
        if access == READ:
            with contextlib.suppress(*NO_ROOM):
                return self.acquire(start, size, dtype, READ, device)
            return self.copy_out(start, size, device).view(dtype)
        self.norms.clear()
        return self.acquire(start, size, dtype, access, device)

    def store(self, start: int, source: Tensor, size: int) -> None:
        """Takes `size` bytes from an ordinary tensor's first element on, from here or the CPU."""
        if size < self.tensor.nbytes:
            self.settle()
        self._copy_in(start, source, size)
        self._forget_factor()
        if source.is_cpu:
            note_moved(size, self.tensor.context)

    def store_from(self, start: int, source: Backing, source_start: int, size: int) -> None:
        """Takes bytes from another, a piece at a time."""
        self.settle()
        source.settle()
        device = self.device if source.device == self.device else CPU
        most = _piece_bytes(device)
        for done in range(0, size, most):
            piece = source.copy_out(source_start + done, min(most, size - done), device)
            self._copy_in(start + done, piece, len(piece))
