"""Does this pod fit that node? Start with `checks`."""
