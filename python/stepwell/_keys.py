"""The hashes that never change: keys from strings, and a key's shard."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stepwell._arrays import int64_pointer, integers, whole_number
from stepwell._native import check, ffi, lib


def _utf8(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, bytes):
        return item
    raise TypeError(f"hash_keys takes str or bytes, not {type(item).__name__}")


def hash_keys(strings: str | bytes | Iterable[str | bytes] | ArrayLike) -> NDArray[np.int64]:
    """The key of each string, in the same shape: XXH3-64 of its UTF-8."""
    # A data frame is an array of its cells, though it iterates over its columns' names.
    whole = isinstance(strings, (str, bytes)) or hasattr(strings, "__array__")
    items = np.asarray(
        list(strings) if isinstance(strings, Iterable) and not whole else strings, dtype=object
    )
    texts = [_utf8(item) for item in items.flat]
    lengths = np.fromiter(map(len, texts), np.uint64, len(texts))
    joined = ffi.from_buffer(b"".join(texts))
    starts = lengths.cumsum() - lengths + np.uint64(int(ffi.cast("uintptr_t", joined)))
    keys = np.empty(items.shape, np.int64)
    check(
        lib.sw_hash_keys(
            ffi.from_buffer("char *[]", starts),
            ffi.from_buffer("size_t[]", lengths),
            len(texts),
            int64_pointer(keys),
        )
    )
    return keys


def shard_keys(keys: ArrayLike, shards: int) -> NDArray[np.uint32]:
    """The shard, from 0, that owns each key."""
    keys = integers(keys)
    owners = np.empty(keys.shape, np.uint32)
    shards = whole_number(shards, "shards", 1, lib.SW_MAX_SHARDS)
    pointer = ffi.from_buffer("uint32_t[]", owners)
    check(lib.sw_shard_keys(int64_pointer(keys), keys.size, shards, pointer))
    return owners
