"""Telling a context's planner where steps end, with no call in the user's loop."""

from __future__ import annotations

import functools
import weakref
from typing import ClassVar

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from stepwell._context import Context
from stepwell.torch._common.compiling import uncompiled
from stepwell.torch._dense.device_memory import device_of


class Steps:
    """Finds where one context's steps end, from what its models and any optimizer do."""

    _updates = 0
    _all: ClassVar[weakref.WeakValueDictionary[int, Steps]] = weakref.WeakValueDictionary()

    def __init__(self, context: Context) -> None:
        self._context, self._handle = context, context._open()
        self.device = device_of(context)
        self._updates_seen = -1
        # The modules whose passes in this step have saved nothing for a backward one.
        self._inferred: set[int] = set()
        self._inferring = False

    @classmethod
    def of(cls, context: Context) -> Steps:
        _count_updates()
        return cls._all.setdefault(id(context._open()), cls(context))

    @property
    def context(self) -> Context:
        """As with a table, a model goes on working after its context is closed."""
        if self._context._handle is None:
            self._context = self._context._reopened(self._handle)
        return self._context

    def begin_pass(self, module: nn.Module) -> None:
        updated = self._updates_seen != Steps._updates
        # One pass without gradients, as of a teacher or a reference model, is part of its step.
        repeats = id(module) in self._inferred and (self._inferring or not torch.is_grad_enabled())
        if updated or repeats:
            self._updates_seen, self._inferring = Steps._updates, not updated
            self._inferred.clear()
            self.context.step()

    def end_pass(self, module: nn.Module, saved_any: bool) -> None:
        if not saved_any:
            self._inferred.add(id(module))


@functools.cache
def _count_updates() -> None:
    @uncompiled
    def count(*_: object) -> None:
        Steps._updates += 1

    register_optimizer_step_post_hook(count)
