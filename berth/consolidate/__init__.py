"""Consolidations: freeing nodes through NodeDrains, once or for good."""
