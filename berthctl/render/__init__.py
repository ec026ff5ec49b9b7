"""Printing: tables, progress, explanations and the audit's page."""
