"""What tables and offloaded models both need of PyTorch."""
