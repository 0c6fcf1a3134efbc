"""Dense tensors whose bytes are in a context, and their optimizer."""
