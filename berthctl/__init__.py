"""The `berth` and `kubectl-berth` commands."""
