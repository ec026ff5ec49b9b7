"""The core that Berth's processes share."""

import berth.moved  # noqa: F401
