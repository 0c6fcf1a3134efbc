"""PyTorch embeddings over Stepwell's tables, in one process or many, and offloaded models."""

from stepwell.torch._adamw import AdamW
from stepwell.torch._collection import EmbeddingBagCollection
from stepwell.torch._loading import load
from stepwell.torch._modules import Embedding, EmbeddingBag
from stepwell.torch._offload import offload
from stepwell.torch._optimizer import SparseOptimizer, clip_grad_norm_
from stepwell.torch._prefetch import prefetch
from stepwell.torch._save_weights import save_weights
from stepwell.torch._saving import save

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
