"""Which pods should move?"""
