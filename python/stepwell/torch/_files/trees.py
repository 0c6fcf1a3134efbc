"""State such as an optimizer's or a scheduler's, as JSON and named arrays. Nothing is pickled."""

from __future__ import annotations

from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Size, Tensor

from stepwell._dense import Dense, from_dense, to_dense
from stepwell.torch._files.tensors import Source, identity, source_of

_LISTS: dict[str, Any] = {k.__name__: k for k in (Size, tuple, set, frozenset)}
_MAPS: dict[str, Any] = {k.__name__: k for k in (Counter, OrderedDict, dict)}


class Packer:
    """Makes JSON of values, and collects their arrays. Tied tensors become one array."""

    def __init__(self) -> None:
        self.arrays: dict[str, Source] = {}
        self._seen: dict[object, tuple[str, Tensor]] = {}

    def _put(self, where: str, convert: Callable[[Any, str], Source], array: Any) -> str:
        name = where if where not in self.arrays else f"{where}~{len(self.arrays)}"
        self.arrays[name] = convert(array, name)
        return name

    def _put_tensor(self, where: str, tensor: Tensor) -> str:
        if (key := identity(tensor)) not in self._seen:
            self._seen[key] = self._put(where, source_of, tensor), tensor
        return self._seen[key][0]

    def _pack_all(self, items: Any, where: str) -> list[Any]:
        return [self.pack(item, f"{where}/{number}") for number, item in enumerate(items)]

    def pack(self, value: Any, where: str) -> Any:
        """JSON for `value`, whose new arrays get names that start with `where`.

        A JSON object has one member, which names the type that it stands for.
        """
        if isinstance(value, Tensor):
            return {"tensor": self._put_tensor(where, value)}
        if isinstance(value, (np.ndarray, np.generic)) and not isinstance(value, str):
            name = self._put(where, to_dense, value)
            return {"array" if isinstance(value, np.ndarray) else "scalar": name}
        if isinstance(value, bytes):
            return {"bytes": self._put(where, to_dense, np.frombuffer(value, np.uint8))}
        if value is None or isinstance(value, (bool, int, float, str)):
            return value
        if isinstance(value, list):
            return self._pack_all(value, where)
        if isinstance(value, deque):
            return {"deque": [self._pack_all(value, where), value.maxlen]}
        for name, kind in _LISTS.items():
            if isinstance(value, kind):
                return {name: self._pack_all(value, where)}
        for name, kind in _MAPS.items():
            if isinstance(value, kind):
                keys = self._pack_all(value.keys(), where)
                items = [self.pack(item, f"{where}/{key}") for key, item in value.items()]
                return {name: list(zip(keys, items, strict=True))}
        advice = (
            "save its state_dict()"
            if hasattr(value, "state_dict")
            else "use tensors, numbers, strings, lists and dicts"
        )
        raise TypeError(f"cannot save {where}, a {type(value).__name__}; {advice}")


@dataclass(frozen=True)
class Unread:
    """Stands for a tensor, by the name of its array."""

    name: str


def unpack(packed: Any, read: Callable[[str], Dense], read_tensor: Callable[[str], Any]) -> Any:
    if isinstance(packed, list):
        return [unpack(item, read, read_tensor) for item in packed]
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    if kind == "deque":
        return deque(*unpack(content, read, read_tensor))
    if kind in _LISTS:
        return _LISTS[kind](unpack(content, read, read_tensor))
    if kind in _MAPS:
        return _MAPS[kind](dict(unpack(content, read, read_tensor)))
    if kind == "tensor":
        return read_tensor(content)
    array = from_dense(read(content))
    return array.tobytes() if kind == "bytes" else array[()] if kind == "scalar" else array


def read_rest(value: Any, read_tensor: Callable[[str], Tensor]) -> Any:
    """An unpacked value, with a tensor for each `Unread` in it."""
    if isinstance(value, Unread):
        return read_tensor(value.name)
    if isinstance(value, dict):
        return type(value)({key: read_rest(item, read_tensor) for key, item in value.items()})
    if isinstance(value, deque):
        return deque(read_rest(list(value), read_tensor), value.maxlen)
    if isinstance(value, (list, tuple, set, frozenset)):
        return type(value)([read_rest(item, read_tensor) for item in value])
    return value
