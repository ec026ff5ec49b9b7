"""Rebalancing from a descheduler policy: strategies propose, and one place decides."""
