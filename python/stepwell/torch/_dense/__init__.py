"""Offloaded tensors, the models that are made of them, and AdamW. From the bottom up:

The bytes    `backing` keeps them in a context, and `access` lends them as ordinary tensors.
The tensor   `offloaded` is what PyTorch sees. `operator_*` run each kind of operator on it.
The model    `forward` wraps its passes; `activations` and `gradient_*` move what those make.
The update   `adamw`.
"""
