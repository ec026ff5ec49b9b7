"""Turning other tools' evictions into moves."""
