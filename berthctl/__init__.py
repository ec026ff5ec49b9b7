"""The `berth` and `kubectl-berth` commands."""

import berth.moved  # noqa: F401
