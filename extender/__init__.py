"""The scheduler extender: keeps pods other than owners out of reserved room."""
