"""A collection's input, in each of its forms, as a batch for each feature.

TorchRec's types are known by their methods, so it is never imported.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepwell.torch._common.devices import CPU, fetch
from stepwell.torch._tables.batch import Batch, host_integers, is_jagged, make_bags
from stepwell.torch._tables.modules import EmbeddingBag


def _read_keyed(jagged: Any) -> dict[str, Batch]:
    """TorchRec's KeyedJaggedTensor: all features' values end to end, with a length for each bag."""
    names = list(jagged.keys())
    if getattr(jagged, "inverse_indices_or_none", lambda: None)() is not None:
        raise ValueError(
            "a KeyedJaggedTensor with inverse indices is not supported; pass it without them, and "
            "expand each feature's result by its own"
        )
    values, lengths, weights = fetch([jagged.values(), jagged.lengths(), jagged.weights_or_none()])
    keys = host_integers(values, "values")
    ends = np.concatenate([[0], host_integers(lengths, "lengths").reshape(-1).cumsum()])
    if weights is not None and weights.shape != keys.shape:
        raise ValueError("the KeyedJaggedTensor must have a weight for each value, or none")
    if hasattr(jagged, "stride_per_key"):
        bags = jagged.stride_per_key()
    else:
        bags = [(ends.size - 1) // max(len(names), 1)] * len(names)
    if sum(bags) != ends.size - 1 or ends[-1] != keys.size or (ends[1:] < ends[:-1]).any():
        raise ValueError("the KeyedJaggedTensor's lengths do not match its keys and values")
    batches = {}
    for name, (first, last) in zip(names, itertools.pairwise(np.cumsum([0, *bags])), strict=True):
        own = slice(int(ends[first]), int(ends[last]))
        starts = ends[first:last] - ends[first]
        batches[name] = Batch(keys[own], starts, "sum", None if weights is None else weights[own])
    return batches


def _parts_of(name: str, given: Any, table: EmbeddingBag) -> tuple[Any, ...]:
    """Keys, offsets and weights."""
    if is_jagged(given) and not hasattr(given, "keys"):
        offsets = given.offsets() if table.include_last_offset else given.offsets()[:-1]
        return given.values(), offsets, given.weights_or_none()
    parts = given if isinstance(given, (tuple, list)) else (given,)
    keys, offsets, weights = (*parts, None, None, None)[:3]
    if len(parts) > 3 or not isinstance(keys, Tensor) or not isinstance(weights, Tensor | None):
        raise TypeError(
            f"the feature {name!r} must be a tensor, a JaggedTensor, or a tuple of keys, offsets "
            "and maybe weights"
        )
    return keys, offsets, weights


def _read_feature(name: str, parts: Sequence[Any], table: EmbeddingBag) -> Batch:
    keys, offsets, weights = parts
    if offsets is None and keys.ndim == 1:
        keys, weights = keys[:, None], None if weights is None else weights[..., None]
    try:
        return make_bags(keys, offsets, weights, table.mode, table.include_last_offset)
    except (TypeError, ValueError) as error:
        raise type(error)(f"in the feature {name!r}: {error}") from None


def read_features(
    input: Any, tables: Mapping[str, EmbeddingBag]
) -> tuple[dict[str, Batch], torch.device]:
    """The batches, and the device that the keys came on. `tables` has each feature's module."""
    is_keyed = is_jagged(input) and hasattr(input, "keys")
    if not is_keyed and not isinstance(input, Mapping):
        raise TypeError(
            f"pass a dict of features or a KeyedJaggedTensor, not a {type(input).__name__}"
        )
    given: Any = _read_keyed(input) if is_keyed else input
    if missing := [feature for feature in tables if feature not in given]:
        raise ValueError(f"the input lacks the features {missing}; pass empty bags for them")
    if is_keyed:
        return given, input.values().device
    parts = [part for name, table in tables.items() for part in _parts_of(name, given[name], table)]
    device = next((keys.device for keys in parts[::3] if keys.device != CPU), CPU)
    parts = fetch(parts)
    return {
        name: _read_feature(name, parts[3 * number : 3 * number + 3], table)
        for number, (name, table) in enumerate(tables.items())
    }, device
