"""A job's steps, one file for each. Start with `machine`."""
