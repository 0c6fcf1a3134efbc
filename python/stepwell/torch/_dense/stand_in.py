"""Replacing a method of one module, in a way that survives inspection, copying and pickling."""

from __future__ import annotations

import functools
import weakref
from copy import deepcopy
from typing import Any, ClassVar

from torch import nn


class StandIn:
    """It refers to the module weakly, so that a dropped model gives its budget back at once.

    A subclass names the method and defines `__call__`. Its `shared` state is not copied with it.
    """

    method: ClassVar[str]

    def __init__(self, module: nn.Module, replaced: Any, shared: Any) -> None:
        self._module = weakref.ref(module)
        self._replaced, self._shared = replaced, shared

    @classmethod
    def install(cls, module: nn.Module, shared: Any = None) -> None:
        if not isinstance(own := vars(module).get(cls.method), cls):
            vars(module)[cls.method] = cls(module, own, shared)

    @property
    def __self__(self) -> nn.Module:
        module = self._module()
        if module is None:
            raise ReferenceError(
                f"the offloaded module of this {self.method} has been freed; keep the module in a "
                "variable while you use its method, or call the module itself"
            )
        return module

    @property
    def __wrapped__(self) -> Any:
        """The module's own, whose signature `inspect` then gives."""
        if self._replaced is not None:
            return self._replaced
        module = self.__self__
        return getattr(type(module), self.method).__get__(module)

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__", "__code__", "__func__"):
            return getattr(self.__wrapped__, name)
        if name == "__globals__":  # torch.jit.script asks for it first.
            raise AttributeError(
                "TorchScript of an offloaded module is not supported; run it as is"
            )
        raise AttributeError(name)

    def __deepcopy__(self, memo: dict[int, Any]) -> StandIn:
        module, replaced = deepcopy(self.__self__, memo), deepcopy(self._replaced, memo)
        return type(self)(module, replaced, self._shared)

    def __reduce__(self) -> Any:
        """A pickled model has ordinary parameters, and needs nothing of this package."""
        if self._replaced is not None:
            return functools.partial, (self._replaced,)
        return getattr, (self.__self__, self.method)
