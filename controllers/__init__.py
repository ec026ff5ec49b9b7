"""The controllers: they hold room, hand it over and move pods."""

import berth.moved  # noqa: F401
