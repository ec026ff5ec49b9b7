"""NodeDrains. Start with `lifecycle`."""
