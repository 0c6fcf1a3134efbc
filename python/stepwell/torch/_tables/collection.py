"""Many tables and features in one call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from stepwell.torch._common.compiling import refuse_tracing, uncompiled
from stepwell.torch._tables.batch import Batch, join_bags
from stepwell.torch._tables.exchange import failing_together
from stepwell.torch._tables.features import read_features
from stepwell.torch._tables.lookup import look_up, prefetch_keys
from stepwell.torch._tables.modules import EmbeddingBag

_FROM_CONFIGS = (
    "of TorchRec's configs, pass tables={c.name: c.embedding_dim for c in configs} and "
    "features={f: c.name for c in configs for f in c.feature_names}"
)


def _make_table(given: object, options: dict[str, Any]) -> EmbeddingBag:
    if isinstance(given, EmbeddingBag):
        return given
    if hasattr(given, "feature_names"):
        raise TypeError(_FROM_CONFIGS)
    own = dict(given) if isinstance(given, Mapping) else {"embedding_dim": given}
    return EmbeddingBag(**{"mode": "sum", **options, **own})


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

    tables: nn.ModuleDict

    def __init__(
        self,
        tables: Mapping[str, int | Mapping[str, Any] | EmbeddingBag],
        features: Mapping[str, str] | Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if not isinstance(tables, Mapping):
            raise TypeError(
                f"tables must map names to dims, not be a {type(tables).__name__}; {_FROM_CONFIGS}"
            )
        if not isinstance(features, Mapping):
            features = {name: name for name in (tables if features is None else features)}
        for feature, name in features.items():
            if not isinstance(name, str) or name not in tables:
                raise ValueError(
                    f"the feature {feature!r} has the table {name!r}; use one of {list(tables)}. "
                    "`features` maps each feature to its table"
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
        return read_features(input, {f: self[name] for f, name in self._features.items()})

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
        key for each sample, one of two axes with a bag in each row, a `JaggedTensor`, or a tuple of
        the arguments of `EmbeddingBag.forward`.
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
