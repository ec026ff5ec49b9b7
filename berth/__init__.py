"""The core that Berth's processes share."""
