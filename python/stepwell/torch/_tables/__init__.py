"""Embedding modules over tables, and their gradients, in one process or many."""
