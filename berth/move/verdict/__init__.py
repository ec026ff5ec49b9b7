"""May this pod move, how, and where to? Start with `judge`."""
