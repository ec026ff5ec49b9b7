"""The scheduler extender: keeps strangers out of reserved room."""
