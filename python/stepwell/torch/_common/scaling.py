"""What GradScaler tells an optimizer that unscales its own gradients."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch


class Scaling(NamedTuple):
    """Both are None without a scaler, and `grad_scale` is after its `unscale_`."""

    found_inf: Any = None
    grad_scale: Any = None


class ScalingOptimizer(torch.optim.Optimizer):
    """GradScaler calls its `step` even for a step to be skipped, and leaves it the unscaling."""

    _step_supports_amp_scaling = True
    _failed_scaling = Scaling()

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients, and with them the scale of a step that has failed."""
        self._failed_scaling = Scaling()
        super().zero_grad(set_to_none)

    @contextlib.contextmanager
    def _scaling(self) -> Iterator[Scaling]:
        """For a step. It is that of the last, if that failed and no scaler has spoken since.

        The scaler sets two attributes, and removes them only if the step returns. It would multiply
        its next scale by one that was left.
        """
        own = vars(self)
        scaling = Scaling(own.get("found_inf"), own.get("grad_scale"))
        if scaling.found_inf is None and scaling.grad_scale is None:
            scaling = self._failed_scaling
        self._failed_scaling = Scaling()
        try:
            yield scaling
        except BaseException:
            self._failed_scaling = scaling
            if own.pop("found_inf", None) is not None:
                own.pop("grad_scale", None)
            raise
