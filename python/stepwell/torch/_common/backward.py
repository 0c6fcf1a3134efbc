"""Whether autograd's backward pass is under way."""

from torch.utils.module_tracker import ModuleTracker

_tracker = ModuleTracker()


def in_backward() -> bool:
    """A forward pass during the backward one is activation checkpointing's repeat of it."""
    return bool(_tracker.is_bw)
