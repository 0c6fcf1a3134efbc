"""PyTorch embeddings over Stepwell's tables, in one process or many."""

from stepwell.torch._collection import EmbeddingBagCollection
from stepwell.torch._modules import Embedding, EmbeddingBag
from stepwell.torch._optimizer import SparseOptimizer, clip_grad_norm_
from stepwell.torch._prefetch import prefetch
from stepwell.torch._saving import load, save

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "SparseOptimizer",
    "clip_grad_norm_",
    "load",
    "prefetch",
    "save",
]
