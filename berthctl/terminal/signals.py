"""Ending tidily when asked to."""

import signal

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Dismissed(KeyboardInterrupt):
    """A hangup or a kill. Unlike Ctrl-C, it says nothing about work that can go on without the command."""


def interrupt_once() -> None:
    """The first request to end raises KeyboardInterrupt. Later ones are ignored, so that the clean-up can finish."""

    def interrupt(number: int, _: object) -> None:
        for ending in _ENDINGS:
            signal.signal(ending, signal.SIG_IGN)
        raise KeyboardInterrupt if number == signal.SIGINT else Dismissed

    for ending in _ENDINGS:
        # What `nohup` has switched off stays off.
        if ending != signal.SIGHUP or signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, interrupt)
