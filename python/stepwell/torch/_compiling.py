"""Keeping `torch.compile` out of the package, whose calls into C it cannot trace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

F = TypeVar("F", bound=Callable[..., Any])


def uncompiled(function: F) -> F:
    """For each way in from a training step, autograd's included: the graph breaks there."""
    return cast(F, torch.compiler.disable(function))  # type: ignore[no-untyped-call]
