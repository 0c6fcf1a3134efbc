"""The bytes behind an offloaded tensor and its views, and ordinary tensors over them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import torch
from torch import Tensor

from stepwell import _tensor
from stepwell._context import Context
from stepwell._errors import BudgetError
from stepwell._native import check, ffi, lib
from stepwell.torch._heap import note_moved

READ, WRITE = lib.SW_ACCESS_READ, lib.SW_ACCESS_WRITE

# PyTorch's own alignment. Its kernels may round differently at another, so a copy keeps it.
_ALIGNMENT = 64
_PIECE_BYTES = 1 << 20

_NAMES = [name for name in _tensor.TENSOR_DTYPES if name not in ("int4", "float4_e2m1fn")]
DTYPES: dict[torch.dtype, str] = {getattr(torch, n): n for n in _NAMES if hasattr(torch, n)}


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from a tensor's first to its last."""
    count = 1
    for length, stride in zip(shape, strides, strict=True):
        if length == 0:
            return 0
        count += (length - 1) * stride
    return count


class Backing:
    """A Stepwell tensor, seen as a run of bytes."""

    def __init__(self, tensor: _tensor.Tensor) -> None:
        self.tensor = tensor
        self.role = tensor.role
        self.dtype: torch.dtype = getattr(torch, tensor.dtype.name)
        # What the values are still to be multiplied by, from that byte on.
        self.factor = 1.0
        self._scaled_bytes = 0
        self._scaled_piece: Tensor | None = None

    @classmethod
    def zeros(
        cls, shape: Sequence[int], dtype: torch.dtype, role: str, context: Context
    ) -> Backing:
        return cls(_tensor.Tensor.empty(shape, DTYPES[dtype], role=role, context=context))

    def copy_out(self, start: int, size: int) -> Tensor:
        copy = torch.empty(size, dtype=torch.uint8, device="cpu")
        data = ffi.cast("void *", copy.data_ptr())
        check(lib.sw_tensor_read(self.tensor._open(), start, size, data))
        return copy

    def _copy_in(self, start: int, address: int, size: int) -> None:
        handle = self.tensor._open(to_change=True)
        check(lib.sw_tensor_write(handle, start, size, ffi.cast("void *", address)))

    def settle(self) -> None:
        """Applies the factor that waits. After a failure, the next call goes on from there."""
        if self.factor == 1:
            return
        while (size := min(_PIECE_BYTES, self.tensor.nbytes - self._scaled_bytes)) > 0:
            if self._scaled_piece is None:
                piece = self.copy_out(self._scaled_bytes, size)
                self._scaled_piece = piece.view(self.dtype).mul_(self.factor)
            self._copy_in(self._scaled_bytes, self._scaled_piece.data_ptr(), size)
            self._scaled_bytes, self._scaled_piece = self._scaled_bytes + size, None
        self._forget_factor()

    def whole_factor(self) -> float:
        """What every one of the stored values is still to be multiplied by."""
        if self._scaled_bytes > 0 or self._scaled_piece is not None:
            self.settle()
        return self.factor

    def _forget_factor(self) -> None:
        self.factor, self._scaled_bytes, self._scaled_piece = 1.0, 0, None

    def zero(self) -> None:
        zeros = torch.zeros(min(_PIECE_BYTES, self.tensor.nbytes), dtype=torch.uint8, device="cpu")
        for start in range(0, self.tensor.nbytes, _PIECE_BYTES):
            self._copy_in(start, zeros.data_ptr(), min(_PIECE_BYTES, self.tensor.nbytes - start))
        self._forget_factor()

    def elements(self, first: int, count: int, dtype: torch.dtype, access: int) -> Tensor:
        """An ordinary tensor whose storage ends with these elements, and keeps them acquired.

        To be read, they are copied if the budget has no room for them.
        """
        self.settle()
        start = first * dtype.itemsize // _ALIGNMENT * _ALIGNMENT
        size = (first + count) * dtype.itemsize - start
        if access == READ:
            with contextlib.suppress(BudgetError):
                return torch.frombuffer(self.tensor._acquire_bytes(start, size, READ), dtype=dtype)
            return self.copy_out(start, size).view(dtype)
        return torch.frombuffer(self.tensor._acquire_bytes(start, size, access), dtype=dtype)

    def store(self, start: int, source: Tensor, size: int) -> None:
        """Takes `size` bytes from an ordinary tensor's first element on."""
        if size < self.tensor.nbytes:
            self.settle()
        self._copy_in(start, source.data_ptr(), size)
        self._forget_factor()
        note_moved(size, self.tensor.context)

    def store_from(self, start: int, source: Backing, source_start: int, size: int) -> None:
        """Takes bytes from another, a piece at a time."""
        self.settle()
        source.settle()
        for done in range(0, size, _PIECE_BYTES):
            piece = source.copy_out(source_start + done, min(_PIECE_BYTES, size - done))
            self._copy_in(start + done, piece.data_ptr(), len(piece))
