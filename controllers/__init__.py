"""The controllers: they hold room, hand it over and move pods."""
