"""Generates the reference pages from the code. It is not in the wheel."""
