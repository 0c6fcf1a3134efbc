"""Runs at the start of every interpreter of the tests."""

import gc

# With the default, collections that find nothing take a third of the time to import PyTorch.
gc.set_threshold(100_000)
