"""A tensor's range on the device, as other libraries can take it."""

from __future__ import annotations

from typing import Any

import numpy as np

from stepwell._device import LEGACY_STREAM


class DeviceView:
    """A range of a tensor on the device, for work that is queued within its `with` block.

    On CUDA, `torch.as_tensor(view, device=...)` and `cupy.asarray` take it without a copy. They
    cannot tell whether it was acquired to be changed.
    """

    def __init__(
        self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], stream: int, owner: object
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._address: int | None = address
        self._stream = stream
        self._owner = owner  # What is made of the view keeps it, and so the device open.

    @property
    def address(self) -> int:
        """Of the first element."""
        if self._address is None:
            raise ValueError("the range has been released; use its view within the with block")
        return self._address

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        is_numpys = self.dtype.type.__module__ == "numpy"
        return {
            "version": 3,
            "shape": self.shape,
            # Other types show as integers of their size, to be viewed as what they are.
            "typestr": (self.dtype if is_numpys else np.dtype(f"i{self.dtype.itemsize}")).str,
            "data": (self.address, False),  # PyTorch refuses one that is read-only.
            "strides": None,
            "stream": self._stream or LEGACY_STREAM,
        }

    def _end(self) -> None:
        self._address = None

    def __repr__(self) -> str:
        return f"DeviceView(shape={self.shape}, dtype={self.dtype})"
