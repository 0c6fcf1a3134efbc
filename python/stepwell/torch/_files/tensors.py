"""PyTorch tensors, offloaded or ordinary, on their way into and out of checkpoints."""

from __future__ import annotations

import contextlib
import hashlib
import traceback
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from stepwell import _tensor
from stepwell._dense import Dense
from stepwell._dtypes import DTYPE_NAMES
from stepwell._files import Reader, Saver
from stepwell._native import ffi
from stepwell.torch._common.lending import in_memory, lend
from stepwell.torch._dense.access import backing, stored
from stepwell.torch._dense.offloaded import Offloaded

Source = Dense | _tensor.Tensor

_PIECE_BYTES = 1 << 20


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def identity(tensor: Tensor) -> object:
    """Equal for tensors that are the same elements of the same memory, as long as they live."""
    if nn.parameter.is_lazy(tensor) or tensor.layout != torch.strided or tensor.numel() == 0:
        return id(tensor)
    place = tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.stride()
    return place, tensor.shape, tensor.dtype, tensor.is_conj(), tensor.is_neg()


@contextlib.contextmanager
def freeing_on_failure() -> Iterator[None]:
    """A traceback would keep the tensors of the calls within, and their share of the budgets."""
    try:
        yield
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)
        raise


# Saving


def _to_dense(tensor: Tensor, name: str) -> Dense:
    dtype = dtype_name(tensor)
    if dtype not in DTYPE_NAMES or tensor.layout != torch.strided or tensor.is_meta:
        raise TypeError(
            f"cannot save {name!r}, a {tensor.layout} tensor of {dtype} on {tensor.device}; "
            "convert it, or if it is a buffer, register it with persistent=False"
        )
    flat = in_memory(tensor.detach().cpu().resolve_conj()).contiguous().reshape(-1)
    data = lend(flat.as_strided(flat.shape, (1,)).view(torch.uint8))
    return Dense(dtype, tuple(tensor.shape), data)


def source_of(tensor: Tensor, name: str) -> Source:
    """What to save. It is a copy only of a tensor that is on a device, a part, or out of order."""
    if not isinstance(tensor, Offloaded):
        return _to_dense(tensor, name)
    return stored(tensor) or backing(tensor._beside(tensor)).tensor


def add_to(saver: Saver, name: str, source: Source) -> None:
    if isinstance(source, Dense):
        saver.add_dense(name, source)
    else:
        saver.add_tensor(name, source)


# Loading


def _read_bytes(reader: Reader, name: str, target: Tensor) -> None:
    reader.read_into(name, ffi.cast("void *", target.data_ptr()), target.nbytes)


def read_tensor(reader: Reader, name: str) -> Tensor:
    """An ordinary tensor of the saved type."""
    saved = reader.describe(name)
    tensor = torch.empty(saved.shape, dtype=getattr(torch, saved.dtype), device="cpu")
    _read_bytes(reader, name, tensor)
    return tensor


def _pieces(reader: Reader, name: str) -> Iterator[Tensor]:
    """The saved elements in order, by way of the budgets. Each piece lasts until the next."""
    with reader.load_tensor(name) as source:
        dtype, size = getattr(torch, source.dtype.name), source.nbytes
        buffer = torch.empty(min(size, _PIECE_BYTES), dtype=torch.uint8, device="cpu")
        for start in range(0, size, _PIECE_BYTES):
            piece = buffer[: size - start]
            source._read_bytes(start, piece.numpy())
            yield piece.view(dtype)


def digest(reader: Reader, name: str) -> object:
    """Equal for saved tensors that are."""
    saved, summed = reader.describe(name), hashlib.sha256()
    for piece in _pieces(reader, name):
        summed.update(_to_dense(piece, name).data.data)
    return saved.dtype, saved.shape, summed.digest()


@torch.no_grad()
def read_into(reader: Reader, name: str, target: Tensor) -> None:
    """Fills a tensor of the saved shape, and converts the values to its type."""
    converts = reader.describe(name).dtype != dtype_name(target)
    in_order = target.is_contiguous() and not (target.is_conj() or target.is_neg())
    if not converts and (own := stored(target)) is not None:
        reader.restore_tensor(name, own)
    elif not converts and in_order and type(target) is Tensor and target.is_cpu:
        _read_bytes(reader, name, target)
    elif in_order and isinstance(target, Offloaded):
        flat, first = target.view(-1), 0
        converted = torch.empty(0, dtype=target.dtype, device="cpu")
        for piece in _pieces(reader, name):
            flat[first : first + len(piece)].copy_(converted.resize_(len(piece)).copy_(piece))
            first += len(piece)
    else:
        target.copy_(read_tensor(reader, name))
