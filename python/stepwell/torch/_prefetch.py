"""Reading the next batch's rows while this one is computed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class _Prefetching(Generic[T]):
    def __init__(self, loader: Iterable[T], keys_fn: Callable[[T], Mapping[Any, Any]]) -> None:
        self._loader, self._keys_fn = loader, keys_fn
        self._running: Iterator[T] | None = None

    def _announce(self, batch: T) -> None:
        for module, keys in self._keys_fn(batch).items():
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

    def __next__(self) -> T:
        if self._running is None:
            self._running = iter(self)
        return next(self._running)

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]


def prefetch(loader: Iterable[T], keys_fn: Callable[[T], Mapping[Any, Any]]) -> Iterable[T]:
    """The loader's batches, with the rows of each on their way from disk a batch ahead.

    `keys_fn(batch)` maps each module to the keys that it will get, or a collection to its input. No
    result changes. It can be iterated again, as the loader can; the loader must not reuse a batch's
    memory for the next.
    """
    return _Prefetching(loader, keys_fn)
