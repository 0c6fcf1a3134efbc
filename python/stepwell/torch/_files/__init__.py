"""Saving and loading whole models, and their weights alone."""
