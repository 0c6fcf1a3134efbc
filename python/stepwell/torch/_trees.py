"""State such as an optimizer's or a scheduler's, as JSON and named arrays. Nothing is pickled."""

from __future__ import annotations

from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepwell._dense import DTYPE_NAMES, Dense, from_dense, to_dense

_LISTS: dict[str, Any] = {k.__name__: k for k in (torch.Size, tuple, set, frozenset)}
_MAPS: dict[str, Any] = {k.__name__: k for k in (Counter, OrderedDict, dict)}


def tensor_to_dense(tensor: Tensor, name: str) -> Dense:
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in DTYPE_NAMES or tensor.layout != torch.strided or tensor.is_meta:
        raise TypeError(
            f"cannot save {name!r}, a {tensor.layout} tensor of {dtype} on {tensor.device}; "
            "convert it, or if it is a buffer, register it with persistent=False"
        )
    flat = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous().reshape(-1)
    data = flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy()
    return Dense(dtype, tuple(tensor.shape), data)


def tensor_from_dense(dense: Dense) -> Tensor:
    dtype = getattr(torch, dense.dtype)
    if dense.data.size == 0:
        return torch.empty(dense.shape, dtype=dtype, device="cpu")
    return torch.from_numpy(dense.data).view(dtype).reshape(dense.shape)


def pack(value: Any, where: str, arrays: dict[str, Dense]) -> Any:
    """JSON for `value`, whose arrays go into `arrays` under names that start with `where`.

    A JSON object has one member, which names the type that it stands for.
    """

    def put(kind: str, convert: Callable[[Any, str], Dense], array: Any) -> dict[str, str]:
        name = where if where not in arrays else f"{where}~{len(arrays)}"
        arrays[name] = convert(array, name)
        return {kind: name}

    def pack_all(items: Any) -> list[Any]:
        return [pack(item, f"{where}/{number}", arrays) for number, item in enumerate(items)]

    if isinstance(value, Tensor):
        return put("tensor", tensor_to_dense, value)
    if isinstance(value, (np.ndarray, np.generic)) and not isinstance(value, str):
        return put("array" if isinstance(value, np.ndarray) else "scalar", to_dense, value)
    if isinstance(value, bytes):
        return put("bytes", to_dense, np.frombuffer(value, np.uint8))
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, list):
        return pack_all(value)
    if isinstance(value, deque):
        return {"deque": [pack_all(value), value.maxlen]}
    for name, kind in _LISTS.items():
        if isinstance(value, kind):
            return {name: pack_all(value)}
    for name, kind in _MAPS.items():
        if isinstance(value, kind):
            keys = pack_all(value.keys())
            items = [pack(item, f"{where}/{key}", arrays) for key, item in value.items()]
            return {name: list(zip(keys, items, strict=True))}
    advice = (
        "save its state_dict()"
        if hasattr(value, "state_dict")
        else "use tensors, numbers, strings, lists and dicts"
    )
    raise TypeError(f"cannot save {where}, a {type(value).__name__}; {advice}")


def unpack(packed: Any, read: Callable[[str], Dense]) -> Any:
    if isinstance(packed, list):
        return [unpack(item, read) for item in packed]
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    if kind == "deque":
        return deque(*unpack(content, read))
    if kind in _LISTS:
        return _LISTS[kind](unpack(content, read))
    if kind in _MAPS:
        return _MAPS[kind](dict(unpack(content, read)))
    if kind == "tensor":
        return tensor_from_dense(read(content))
    array = from_dense(read(content))
    return array.tobytes() if kind == "bytes" else array[()] if kind == "scalar" else array
