"""Keeping what a forward pass saves for the backward one within a context's budgets."""

from __future__ import annotations

import contextlib
import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from stepwell._context import Context
from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._common.devices import runtime
from stepwell.torch._dense.backing import DTYPES, READ, Backing, extent
from stepwell.torch._dense.device_memory import has_plain_format

# A smaller storage stays where it is: moving it would cost more than it saves.
_LEAST_BYTES = 32 * 1024


class _Kept:
    """A tensor that stays as it is. With hooks, autograd leaves it to them to notice a change."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor.detach()  # An output would refer to its node, and so to itself.
        self._version = tensor._version

    def is_intact(self) -> bool:
        return self._tensor._version == self._version

    def unpack(self) -> Tensor:
        if not self.is_intact():
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                f"inplace operation: a tensor of shape {tuple(self._tensor.shape)} is at version "
                f"{self._tensor._version}, not {self._version}; change it after backward"
            )
        return self._tensor


@dataclass
class _Moved:
    backing: Backing
    first: int
    count: int
    shape: torch.Size
    strides: tuple[int, ...]

    def unpack(self) -> Tensor:
        own = self.backing
        flat = own.elements(self.first, self.count, own.dtype, READ, own.device)
        return flat.as_strided(self.shape, self.strides, flat.numel() - self.count)


@dataclass
class Saved:
    """What autograd holds in a tensor's place."""

    form: _Kept | _Moved


@dataclass
class _Copy:
    """What has been copied of a tensor that is no view."""

    base: weakref.ref[Tensor]
    version: int
    address: int
    stream: Any
    backing: weakref.ref[Backing]


def _base_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _stream_of(tensor: Tensor) -> Any:
    return None if tensor.is_cpu else runtime(tensor.device).current_stream(tensor.device)


def _is_movable(tensor: Tensor, device: torch.device) -> bool:
    return (
        type(tensor) is Tensor
        and (tensor.is_cpu or tensor.device == device)
        and tensor.layout == torch.strided
        and tensor.dtype in DTYPES
        and not (tensor.is_nested or tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor())
        and not isinstance(_base_of(tensor), nn.Parameter)
        and tensor.untyped_storage().nbytes() >= _LEAST_BYTES
        and tensor.numel() > 0
        and has_plain_format(tensor)
    )


class ActivationPacker:
    """The hooks of one forward pass."""

    def __init__(self, context: Context, device: torch.device) -> None:
        self._context, self._device = context, device
        # By base and not by storage, since only a base and its views share a version.
        self._copies: dict[int, _Copy] = {}
        self._waiting: list[tuple[weakref.ref[Saved], Tensor, Any]] = []
        self._operation = -1
        self.saved_any = False

    def _find(self, tensor: Tensor, base: Tensor, count: int) -> tuple[Backing, int] | None:
        copy = self._copies.get(id(base))
        if copy is None or copy.base() is not base or copy.version != tensor._version:
            return None
        # On another stream, the copy may have been taken before this part was written.
        if not tensor.is_cpu and copy.stream != _stream_of(tensor):
            return None
        backing, start = copy.backing(), tensor.data_ptr() - copy.address
        if backing is None or backing.dtype != tensor.dtype:
            return None
        inside = 0 <= start <= backing.tensor.nbytes - count * tensor.itemsize
        return (backing, start // tensor.itemsize) if inside else None

    def _move(self, tensor: Tensor, base: Tensor, count: int) -> tuple[Backing, int]:
        source, size = tensor, count
        # Views that span most of a base, as a fused query, key and value do, share its copy.
        if base is not tensor and base.dtype == tensor.dtype and base.is_contiguous():
            start = (tensor.data_ptr() - base.data_ptr()) // tensor.itemsize
            if 0 <= start <= base.numel() - count < count:
                source, size = base, base.numel()
        backing = Backing.zeros((size,), tensor.dtype, "activation", self._context, tensor.device)
        backing.store(0, source, size * tensor.itemsize)
        self._copies[id(base)] = _Copy(
            weakref.ref(base),
            tensor._version,
            source.data_ptr(),
            _stream_of(tensor),
            weakref.ref(backing),
        )
        return backing, (tensor.data_ptr() - source.data_ptr()) // tensor.itemsize

    def _moved(self, tensor: Tensor) -> _Moved:
        base, shape, strides = _base_of(tensor), tensor.shape, tensor.stride()
        count = extent(shape, strides)
        backing, first = self._find(tensor, base, count) or self._move(tensor, base, count)
        return _Moved(backing, first, count, shape, strides)

    def move_waiting(self) -> None:
        while self._waiting:
            reference, tensor, stream = self._waiting.pop(0)
            saved = reference()
            if saved is None or not (isinstance(saved.form, _Kept) and saved.form.is_intact()):
                continue
            with (
                contextlib.nullcontext() if stream is None else runtime(self._device).stream(stream)
            ):
                saved.form = self._moved(tensor)

    def pack(self, tensor: Tensor) -> Saved:
        self.saved_any = True
        if (operation := torch._C._autograd._get_sequence_nr()) != self._operation:
            self._operation = operation
            self.move_waiting()
        if not _is_movable(tensor, self._device):
            return Saved(_Kept(tensor))
        if tensor.requires_grad:
            return Saved(self._moved(tensor))
        # The operation that saves it may have yet to fill it, as RReLU does its noise.
        saved = Saved(_Kept(tensor))
        self._waiting.append((weakref.ref(saved), tensor, _stream_of(tensor)))
        return saved

    def finish(self) -> None:
        self._copies.clear()
        self._waiting.clear()


@uncompiled
def unpack(saved: Saved) -> Tensor:
    return saved.form.unpack()
