"""Each command's flags and help."""
