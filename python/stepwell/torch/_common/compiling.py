"""Keeping PyTorch's compilers out of the package, whose calls into C they cannot trace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

F = TypeVar("F", bound=Callable[..., Any])


def uncompiled(function: F) -> F:
    """For each way in from a training step, autograd's included: the graph breaks there."""
    return cast(F, torch.compiler.disable(function))  # type: ignore[no-untyped-call]


def refuse_tracing() -> None:
    """A trace would keep its example's keys, and give their rows for every input."""
    if torch._C._is_tracing():
        raise RuntimeError(
            "a table cannot be traced or exported; use torch.compile, or trace the dense part alone"
        )
