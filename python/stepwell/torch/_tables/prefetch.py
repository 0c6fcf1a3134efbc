"""Reading the next batch's rows while this one is computed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Batches(Generic[T]):
    def __init__(self, loader: Iterable[T], keys_fn: Callable[[T], Mapping[Any, Any]]) -> None:
        self._loader, self._keys_fn = loader, keys_fn

    def _announce(self, batch: T) -> None:
        wanted = self._keys_fn(batch)
        if not isinstance(wanted, Mapping) or not all(hasattr(m, "prefetch") for m in wanted):
            raise TypeError(
                "keys_fn must return a dict from Stepwell's modules to their keys, such as "
                "lambda batch: {model.embedding: batch[0]}"
            )
        for module, keys in wanted.items():
            module.prefetch(keys)

    def __iter__(self) -> Iterator[T]:
        waiting: list[T] = []
        batches = iter(self._loader)
        while True:
            try:
                waiting.append(next(batches))
            except StopIteration:
                yield from waiting
                return
            except Exception:
                yield from waiting  # A loader that fails has still given the batch before.
                raise
            self._announce(waiting[-1])
            if len(waiting) == 2:
                yield waiting.pop(0)

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]


def prefetch(loader: Iterable[T], keys_fn: Callable[[T], Mapping[Any, Any]]) -> Batches[T]:
    """The loader's batches, with the rows of each on their way from disk a batch ahead.

    `keys_fn(batch)` maps each module to the keys that it will get, or a collection to its input. No
    result changes. It has the loader's length, and can be iterated again if that can. The loader
    must not reuse a batch's memory for the next.
    """
    return Batches(loader, keys_fn)
