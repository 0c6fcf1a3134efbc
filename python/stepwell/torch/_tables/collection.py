"""Many tables and features in one call."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stepwell.torch._common.compiling import refuse_tracing, uncompiled
from stepwell.torch._common.devices import CPU, fetch
from stepwell.torch._tables.batch import Batch, host_integers, join_bags, make_bags
from stepwell.torch._tables.exchange import failing_together
from stepwell.torch._tables.lookup import look_up, prefetch_keys
from stepwell.torch._tables.modules import EmbeddingBag


def _make_table(given: object, options: dict[str, Any]) -> EmbeddingBag:
    if isinstance(given, EmbeddingBag):
        return given
    own = dict(given) if isinstance(given, Mapping) else {"embedding_dim": given}
    return EmbeddingBag(**{"mode": "sum", **options, **own})


def _read_jagged(jagged: Any) -> dict[str, Batch]:
    """TorchRec's KeyedJaggedTensor: all features' values end to end, with a length for each bag."""
    names = list(jagged.keys())
    if getattr(jagged, "inverse_indices_or_none", lambda: None)() is not None:
        raise ValueError(
            "a KeyedJaggedTensor with inverse indices is not supported; pass it without"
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


def _parts_of(name: str, given: Any) -> tuple[Any, ...]:
    """Keys, offsets and weights."""
    parts = given if isinstance(given, (tuple, list)) else (given,)
    keys, offsets, weights = (*parts, None, None, None)[:3]
    if len(parts) > 3 or not isinstance(keys, Tensor) or not isinstance(weights, Tensor | None):
        raise TypeError(
            f"the feature {name!r} must be a tensor, or a tuple of keys, offsets and maybe weights"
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


class EmbeddingBagCollection(nn.Module):
    """Pools many features in one call, with one lookup for each table and one exchange among ranks.

    Args:
        tables: For each table's name, its dim, a dict of `EmbeddingBag`'s arguments, or an
            `EmbeddingBag`.
        features: For each feature's name, its table's. By default, or as a list of names, each has
            the table of its own name.
        **options: `EmbeddingBag`'s arguments for all the tables that it makes; `mode` is "sum"
            unless given. A `seed` goes up by one for each table.
    """

    def __init__(
        self,
        tables: Mapping[str, int | Mapping[str, Any] | EmbeddingBag],
        features: Mapping[str, str] | Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if not isinstance(tables, Mapping):
            raise TypeError(f"tables must map names to dims, not be a {type(tables).__name__}")
        if not isinstance(features, Mapping):
            features = {name: name for name in (tables if features is None else features)}
        for feature, name in features.items():
            if not isinstance(name, str) or name not in tables:
                raise ValueError(
                    f"the feature {feature!r} has the table {name!r}; use one of {list(tables)}"
                )
        self._features = dict(features)
        self.tables = nn.ModuleDict()
        seed = options.pop("seed", None)
        for number, (name, given) in enumerate(tables.items()):
            own_seed = None if seed is None else (seed + number) % 2**64
            if not isinstance(name, str):
                raise TypeError(f"a table's name must be a str, not {name!r}")
            # ModuleDict itself would refuse a name such as "items", "type" or "user.id".
            self.tables._modules[name] = _make_table(given, {**options, "seed": own_seed})
        self._features_of: dict[str, list[str]] = {}
        for feature, name in self._features.items():
            self._features_of.setdefault(name, []).append(feature)

    @property
    def features(self) -> dict[str, str]:
        """For each feature, in the results' order, its table's name."""
        return dict(self._features)

    def __getitem__(self, name: str) -> EmbeddingBag:
        """The module of that table."""
        table = self.tables[name]
        assert isinstance(table, EmbeddingBag)
        return table

    def __iter__(self) -> Iterator[str]:
        """The tables' names."""
        return iter(self.tables)

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        """With False, freezes every table."""
        for table in self.tables.values():
            table.requires_grad_(requires_grad)
        return super().requires_grad_(requires_grad)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients that wait for every table."""
        for table in self.tables.values():
            table.zero_grad(set_to_none)
        super().zero_grad(set_to_none)

    def _read(self, input: Any) -> tuple[dict[str, Batch], torch.device]:
        is_jagged = hasattr(input, "weights_or_none")
        if not is_jagged and not isinstance(input, Mapping):
            raise TypeError(
                f"pass a dict of features or a KeyedJaggedTensor, not a {type(input).__name__}"
            )
        given: Any = _read_jagged(input) if is_jagged else input
        if missing := [feature for feature in self._features if feature not in given]:
            raise ValueError(f"the input lacks the features {missing}; pass empty bags for them")
        if is_jagged:
            return given, input.values().device
        parts = [part for feature in self._features for part in _parts_of(feature, given[feature])]
        device = next((keys.device for keys in parts[::3] if keys.device != CPU), CPU)
        parts = fetch(parts)
        return {
            feature: _read_feature(feature, parts[3 * number : 3 * number + 3], self[name])
            for number, (feature, name) in enumerate(self._features.items())
        }, device

    def _join(self, batches: Mapping[str, Batch]) -> tuple[list[EmbeddingBag], list[Batch]]:
        modules = [self[name] for name in self._features_of]
        joined = [
            join_bags([batches[f] for f in features]) for features in self._features_of.values()
        ]
        return modules, [
            Batch(batch.keys, batch.offsets, module.mode, batch.weights).without(module.padding_idx)
            for module, batch in zip(modules, joined, strict=True)
        ]

    @uncompiled
    def forward(self, input: Any) -> dict[str, Tensor]:
        """For each feature, in order, a row for each of its bags.

        `input` is TorchRec's `KeyedJaggedTensor`, or a dict in which a feature is a tensor with one
        key for each sample, one of two axes with a bag in each row, or a tuple of the arguments of
        `EmbeddingBag.forward`.
        """
        refuse_tracing()
        with failing_together(self.tables.values()):
            batches, device = self._read(input)
        results: dict[str, Tensor] = {}
        pooled = look_up(*self._join(batches), device)
        for features, rows in zip(self._features_of.values(), pooled, strict=True):
            bags = [batches[feature].bag_count() for feature in features]
            # Unlike those of `split`, these pieces may be changed in place.
            pieces = torch.unsafe_split_with_sizes(rows, bags) if len(bags) > 1 else [rows]
            results.update(zip(features, pieces, strict=True))
        return {feature: results[feature] for feature in self._features}

    @uncompiled
    def prefetch(self, input: Any) -> None:
        """Starts to read the rows of a later call's input. With shards, all ranks must call it."""
        with failing_together(self.tables.values()):
            modules, batches = self._join(self._read(input)[0])
        prefetch_keys(modules, [batch.keys for batch in batches])
