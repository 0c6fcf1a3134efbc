"""What tables and tensors share: a handle that lives in a context, until it is closed."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar, NoReturn, TypeVar

from stepwell._context import Context
from stepwell._long_calls import refuse_within_long_call
from stepwell._native import CData, new_handle, refuse_copy

Self = TypeVar("Self", bound="Resident")


class Resident:
    """It keeps its context's handle too, and so goes on working after the context is closed."""

    _KIND: ClassVar[str]  # As in the names of its C functions.
    _handle: CData = None
    _owner: tuple[Context, CData] | None = None

    def _start(self, context: Context, create: Callable[[CData], int]) -> None:
        self._owner = (context, context._open())
        self._handle = new_handle(f"sw_{self._KIND}", create)
        self._device = context._device
        self._describe()
        context._residents.add(self)

    def _describe(self) -> None:
        """Reads what never changes from the new handle."""
        raise NotImplementedError

    def _closed(self) -> ValueError:
        return ValueError(f"the {self._KIND} is closed")

    def _open(self, to_change: bool = False) -> CData:
        if to_change:
            refuse_within_long_call()
        handle = self._handle
        if handle is None:
            raise self._closed()
        return handle

    @property
    def context(self) -> Context:
        """The context whose budgets it uses."""
        if (owner := self._owner) is None:
            raise self._closed()
        context, handle = owner
        return context._reopened(handle) if context._handle is None else context

    def close(self) -> None:
        """Gives its memory and disk back to its context. Closing again does nothing."""
        if owner := self._owner:
            owner[0]._residents.discard(self)
        self._handle = self._owner = None

    def __enter__(self: Self) -> Self:
        self._open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        refuse_copy(self)
