"""Devices that pods get through dynamic resource allocation (DRA).

What cannot be evaluated here counts as fitting. A hold then shows whether the scheduler agrees.
"""
