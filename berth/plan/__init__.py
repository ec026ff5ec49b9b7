"""Forecasts and plans, made on a copy of the cluster: drains, consolidation, making room and the audit."""
