"""PyTorch embeddings over Stepwell's tables, in one process or many, and offloaded models."""

from stepwell.torch._clipping import clip_grad_norm_
from stepwell.torch._dense.adamw import AdamW
from stepwell.torch._files.load import load
from stepwell.torch._files.save import save
from stepwell.torch._files.save_weights import save_weights
from stepwell.torch._offload import offload
from stepwell.torch._tables.collection import EmbeddingBagCollection
from stepwell.torch._tables.modules import Embedding, EmbeddingBag
from stepwell.torch._tables.optimizer import SparseOptimizer
from stepwell.torch._tables.prefetch import prefetch

__all__ = [
    "AdamW",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "SparseOptimizer",
    "clip_grad_norm_",
    "load",
    "offload",
    "prefetch",
    "save",
    "save_weights",
]

# So that they print and pickle under names that every release has.
for _name in __all__:
    globals()[_name].__module__ = __name__
