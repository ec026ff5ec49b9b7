"""Reservations and Headrooms: holding room, and handing it to its owner."""
