"""The path of the route for evictions.

An intercepted eviction makes Berth act, and most API servers show a webhook no credentials. So the path is signed. An
API server logs it when a call fails, so it also expires.
"""

import hmac
from datetime import UTC, datetime

_DIGITS = 10


def signed(key: bytes, expiry: datetime) -> str:
    seconds = f"{int(expiry.timestamp()):0{_DIGITS}}"
    return seconds + hmac.new(key, seconds.encode(), "sha256").hexdigest()[:32]


def expiry_of(token: str, key: bytes) -> datetime | None:
    """None unless the token was signed with this key."""
    seconds = token[:_DIGITS]
    expiry = datetime.fromtimestamp(int(seconds), UTC) if seconds.isascii() and seconds.isdecimal() else None
    return expiry if expiry and hmac.compare_digest(token.encode(), signed(key, expiry).encode()) else None


def is_valid(token: str, key: bytes, now: datetime) -> bool:
    """The first release used the key as the token. Its controllers may still lead; the next leader replaces it."""
    return bool(key) and (now < (expiry_of(token, key) or now) or hmac.compare_digest(token.encode(), key))
